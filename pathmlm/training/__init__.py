"""Training with Lightning. The three names in `__all__` are public, and work with a plain `lightning.Trainer`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathmlm.training.standalone import DataModule, FineTuneModule, PathModule

__all__ = ["DataModule", "FineTuneModule", "PathModule"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module("pathmlm.training.standalone"), name)
    raise AttributeError(f"module 'pathmlm.training' has no attribute {name!r}")
