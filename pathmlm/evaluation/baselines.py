"""Causal and encoder-decoder models, which run through the harness's own backend."""

from typing import TYPE_CHECKING, Literal

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoConfig

from pathmlm.errors import InputError
from pathmlm.inference.loading import Placement
from pathmlm.model.autoregressive import is_autoregressive
from pathmlm.model.io.folder import opening, weights_fingerprint
from pathmlm.model.optimize import optimize_baseline

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

BATCH_SIZE = 16
Kind = Literal["causal", "seq2seq"]


def baseline_kind(name: str) -> Kind | None:
    """None for anything that is to be opened as a masked LM."""
    try:
        config = AutoConfig.from_pretrained(name)
    except (OSError, ValueError, KeyError):  # opening it as a masked LM will say what is wrong
        return None
    if config.is_encoder_decoder:
        return "seq2seq" if is_autoregressive(config) else None
    masked = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return "causal" if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not masked else None


def baseline_backend(name: str, kind: Kind, placement: Placement, batch_size: int | None) -> tuple["HFLM", str]:
    """The harness's model, and the fingerprint of its weights."""
    from lm_eval.models.huggingface import HFLM

    if placement.precision == "int8":
        raise InputError("--precision int8 applies only with a masked LM.")
    with opening(name):
        dtype = "bfloat16" if placement.precision == "bf16" else "float32"
        backend = HFLM(
            name, backend=kind, device=str(placement.device), dtype=dtype, batch_size=batch_size or BATCH_SIZE
        )
    weights = weights_fingerprint(backend.model)
    optimize_baseline(backend.model)
    return backend, weights
