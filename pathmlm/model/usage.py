"""How a model is meant to be used. It is stored with the model, and gives the defaults wherever that is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Usage:
    steps: int | None = None
    paths: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The `data.columns.*` settings of its training that were not the defaults, such as the source's template."""
