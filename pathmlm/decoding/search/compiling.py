"""torch.compile, and on a GPU CUDA graphs, for the engine's functions."""

from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar

import torch

from pathmlm.model.runtime.transfer import map_tensors

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@cache
def compiled(function: Callable[Arguments, Result], device_type: str) -> Callable[Arguments, Result]:
    """One compilation serves all sizes. A CUDA graph is recorded for each, which is why sizes come in buckets."""
    from torch.fx.experimental import _config as shapes

    options = {"triton.cudagraphs": device_type == "cuda", "triton.cudagraph_dynamic_shape_warn_limit": None}
    graph = torch.compile(function, fullgraph=True, dynamic=True, options=options)  # type: ignore[arg-type]

    # A float that is not a constant would be a CPU tensor inside the graph. Duck shapes would take two sizes that
    # happen to be equal for one size.
    @torch._dynamo.config.patch(recompile_limit=1024, accumulated_recompile_limit=1024, specialize_float=True)
    @shapes.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        torch.compiler.cudagraph_mark_step_begin()
        return map_tensors(torch.clone, graph(*args, **kwargs))  # a CUDA graph writes over its last outputs

    return run
