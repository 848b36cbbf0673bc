"""Causal and encoder-decoder models, which run through the harness's own backend."""

from typing import TYPE_CHECKING, Literal

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
)

from pathmlm.errors import InputError
from pathmlm.inference.loading import DTYPES, Placement
from pathmlm.model.architectures import has_tied_output
from pathmlm.model.autoregressive import is_autoregressive
from pathmlm.model.io.checkpoint import model_folder, warn_if_continuing
from pathmlm.model.io.folder import model_errors, network_around, read_manifest, weights_fingerprint
from pathmlm.model.runtime.optimize import optimize
from pathmlm.text.layout import Layout

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

BATCH_SIZE = 16
Backend = Literal["causal", "seq2seq"]


def baseline_kind(name: str) -> Backend | None:
    """None for anything that is to be opened as a masked LM."""
    try:
        config = AutoConfig.from_pretrained(model_folder(name) or name, trust_remote_code=False)
    except (OSError, ValueError, KeyError):  # opening it as a masked LM will say what is wrong
        return None
    if config.is_encoder_decoder:
        return "seq2seq" if is_autoregressive(config) else None
    masked = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return "causal" if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not masked else None


def baseline_backend(
    name: str, kind: Backend, placement: Placement, batch_size: int | None
) -> tuple["HFLM", str, Layout | None]:
    """The harness's model, the fingerprint of its weights, and its layout if we have fine-tuned it."""
    from lm_eval.models.huggingface import HFLM

    if placement.precision == "int8":
        raise InputError("--precision int8 applies only with a masked LM.")
    warn_if_continuing(name)
    name = model_folder(name) or name
    loader = AutoModelForCausalLM if kind == "causal" else AutoModelForSeq2SeqLM
    with model_errors(name):
        model = loader.from_pretrained(name, dtype=DTYPES[placement.precision]).to(placement.device)
        # The harness ties the weights again. Flan-T5's config asks for that, and its own output layer would be lost.
        if not has_tied_output(model):
            model.config.tie_word_embeddings = False
        backend = HFLM(model, backend=kind, tokenizer=name, batch_size=batch_size or BATCH_SIZE)
        layout = network_around(name, model, backend.tokenizer).layout if read_manifest(name) else None
    weights = weights_fingerprint(backend.model)
    optimize(backend.model)
    return backend, weights, layout
