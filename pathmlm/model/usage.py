"""How a model is meant to be used. It is stored with the model, and gives the defaults wherever that is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Usage:
    steps: int | None = None
    paths: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The `data.columns.*` settings of its training that were not the defaults, such as the source's template."""
    int8: bool = False
    """Whether int8 is its default where that is faster. Its folder then holds the weights in int8 too."""
    base_model: str | None = None
    """The hub id of the pretrained model that it comes from."""
