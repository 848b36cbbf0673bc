"""Non-autoregressive generation and zero-shot scoring with masked language models.

Start with `pathmlm.fit` or `pathmlm.load`. The names in `__all__` are the public Python interface, with those in
the `__all__` of `pathmlm.training` and `pathmlm.plugins`. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pathmlm.errors import InputError

if TYPE_CHECKING:
    from pathmlm.api import PathMLM, fit, load, train
    from pathmlm.decoding.results import Generation
    from pathmlm.model.heads.base import Features, Head, Loss, Ranking, Sizes, SourceStates

__all__ = [
    "Features",
    "Generation",
    "Head",
    "InputError",
    "Loss",
    "PathMLM",
    "Ranking",
    "Sizes",
    "SourceStates",
    "fit",
    "load",
    "train",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # Imported on first use, so that `pathmlm --help` does not wait for torch.
    if name in __all__:
        return getattr(import_module("pathmlm.api"), name)
    raise AttributeError(f"module 'pathmlm' has no attribute {name!r}")
