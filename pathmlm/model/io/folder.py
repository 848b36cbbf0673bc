"""Opening and saving models: a plain transformers folder, plus a manifest, our heads and any int8 weights."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast, get_args

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file, logging

from pathmlm.errors import InputError, check_version, first_line, refuse, unknown
from pathmlm.files import atomic, writing
from pathmlm.model import architectures
from pathmlm.model.autoregressive import AutoregressiveLayout, AutoregressiveNetwork, is_autoregressive
from pathmlm.model.heads.registry import check_trusted
from pathmlm.model.network import Network
from pathmlm.model.runtime.optimize import int8_weights
from pathmlm.model.usage import Usage
from pathmlm.text.layout import CODECS, Attention, Layout
from pathmlm.text.tokenizer import LAYOUT_VERSION, Kind

MANIFEST = "pathmlm.json"
HEADS_FILE = "pathmlm_heads.safetensors"
INT8_FILE = "pathmlm_int8.safetensors"
MODEL_FILES = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]
TRANSLATES = "is a translation model, whose targets need their own tokens or a language's code. Use a T5 or a BART."
_one_at_a_time = threading.RLock()
"""While transformers builds a model, it patches classes that all threads share."""
OPTIONAL = {"conversational": False, "chooses": False, "codec_name": "tokens", "longest_target": 0}
OPTIONAL |= {"characters": "", "chat_template": False, "blanks": False, "shortlist": (), "skipped_layers": ()}
"""The layout's fields that a manifest holds only where they differ from these values."""


def load_network(name: str, dtype: torch.dtype = torch.float32, autoregressive: bool = False) -> Network:
    """Open a folder or hub id, in eval mode.

    Without a `pathmlm.json` it is an untouched checkpoint, which must be a masked LM unless `autoregressive` says.
    """
    with model_errors(name):
        manifest = read_manifest(name)
        config = _config(name, manifest["attention"] == "causal" if manifest else autoregressive)
        network = network_around(
            name, _load_weights(name, config, dtype), AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        )
        if network.heads:
            network.heads.load_state_dict(load_file(str(cached_file(name, HEADS_FILE))))
    return _checked(network, name)


def stored_int8(network: Network) -> dict[str, torch.Tensor]:
    """The int8 weights in the folder that it was opened from, if there are any."""
    if not network.usage.int8:
        return {}
    with model_errors(name := str(network.backbone.name_or_path)):
        path = cached_file(name, INT8_FILE, _raise_exceptions_for_missing_entries=False)
    try:
        return load_file(path) if path else {}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again, or delete it.") from error


def downloaded(name: str, revision: str) -> str:
    """The folder of a hub model at a branch, tag or commit."""
    if Path(name).exists():
        raise InputError(f"'{name}' is on this machine, and has no revisions. Leave out revision.")
    with model_errors(name):
        return snapshot_download(name, revision=revision, allow_patterns=MODEL_FILES)


def weights_fingerprint(module: torch.nn.Module, seed: str = "") -> str:
    digest = hashlib.sha256(seed.encode())
    for weight in module.state_dict().values():
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def fingerprint(network: Network) -> str:
    """Changes whenever the weights or the layout do."""
    layout = network.layout
    described = f"{layout.kind} {layout.attention}"  # all of version 1, whose checkpoints hold this fingerprint
    if layout.version > 1 and (layout.exact or layout.guesses_spaces):  # else it writes what version 1 wrote
        described += f" {layout.version} {layout.exact} {layout.conversational}"
    if layout.blanks or layout.shortlist:
        described += f" {layout.blanks} {list(layout.shortlist)}"
    if layout.skipped_layers:
        described += f" {list(layout.skipped_layers)}"
    return weights_fingerprint(network, described)


def save_network(network: Network, folder: Path, card: str | None = None) -> None:
    """Write a model folder, whole or not at all."""
    with atomic(folder) as scratch, writing(folder, SafetensorError), _quiet():
        network.backbone.save_pretrained(scratch)
        save_description(network, scratch)
        if card:
            (scratch / "README.md").write_text(card, encoding="utf-8")
        if network.heads:
            save_file({name: value.cpu() for name, value in network.heads.state_dict().items()}, scratch / HEADS_FILE)
        if network.usage.int8:
            save_file(int8_weights(network.backbone, projects=not network.layout.shortlist), scratch / INT8_FILE)


def save_description(network: Network, folder: Path) -> None:
    """Write all of a model folder except the weights, in the format version of its layout."""
    layout = network.layout
    config = network.backbone.config
    config.save_pretrained(folder)
    if not (architectures.has_tied_output(network.backbone) or getattr(config, "scale_decoder_outputs", False)):
        stored = json.loads((folder / "config.json").read_text(encoding="utf-8"))  # transformers 4 believes this key
        (folder / "config.json").write_text(json.dumps(stored | {"tie_word_embeddings": False}, indent=2) + "\n")
    try:
        layout.tokenizer.save_pretrained(folder)
    except Exception as error:  # the tokenizers library has no narrower class for a failed write
        raise OSError(first_line(error)) from error
    manifest: dict[str, object] = {
        "format_version": layout.version,
        "layout": layout.kind,
        "attention": layout.attention,
        "heads": list(network.heads),
    }
    manifest |= {key: value for key, usual in OPTIONAL.items() if (value := getattr(layout, key, usual)) != usual}
    manifest |= {"usage": asdict(network.usage)} if network.usage != Usage() else {}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def blank_network(description: Path) -> Network:
    """The network of `save_description`, whose weights are yet to be loaded."""
    with _quiet():
        config = AutoConfig.from_pretrained(description, trust_remote_code=False)
        backbone = _model_class(config).from_config(config, dtype=torch.float32)
        return network_around(
            str(description), backbone, AutoTokenizer.from_pretrained(description, trust_remote_code=False)
        )


def random_network(name: str, changes: dict[str, Any]) -> Network:
    """Random weights in the shape of a model's configuration, with `changes` to it, and with its tokenizer."""
    with model_errors(name):
        known = _config(name, autoregressive=False).to_dict()
        refuse(unknown("model.from_scratch key", key, known) for key in changes if key not in known)
        if "num_hidden_layers" in changes:  # what is listed for each layer is derived again
            known.pop("layer_types", None)
        config = AutoConfig.for_model(**known | changes)
        backbone, tokenizer = (
            AutoModelForMaskedLM.from_config(config, dtype=torch.float32),
            AutoTokenizer.from_pretrained(name, trust_remote_code=False),
        )
    network = Network(backbone, Layout(tokenizer, "text", "full", architectures.max_length(backbone, tokenizer)))
    return _checked(network, name)


def network_around(name: str, backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Network:
    """The network that the manifest describes. Its heads are yet to be loaded."""
    limit = architectures.max_length(backbone, tokenizer)
    manifest = read_manifest(name) or {"layout": "text", "attention": "full", "heads": []}
    stored = {key: manifest[key] for key in OPTIONAL if key in manifest}
    stored |= {"version": manifest.get("format_version", LAYOUT_VERSION), "trained": "format_version" in manifest}
    network: Network
    if is_autoregressive(backbone.config):
        network = AutoregressiveNetwork(backbone, AutoregressiveLayout(tokenizer, "pair", "causal", limit, **stored))
    else:
        network = Network(backbone, Layout(tokenizer, manifest["layout"], manifest["attention"], limit, **stored))
    network.usage = Usage(**manifest.get("usage", {}))
    for head in manifest["heads"]:
        check_trusted(head)
        network.add_head(head)
    return network


@contextmanager
def model_errors(name: str) -> Iterator[None]:
    """Whatever goes wrong with a model's files becomes one message."""
    if not Path(name).is_dir() and (name.startswith((".", "/")) or name.count("/") > 1 or Path(name).exists()):
        raise InputError(f"'{name}' is not a model folder. Give a model or run folder, a .ckpt file or a hub id.")
    try:
        with _quiet():
            yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"'{name}' needs code of its own, which pathmlm never runs. Use another model.") from error
        raise InputError(
            f"cannot open the model '{name}': {first_line(error)}\nGive a whole model folder, or the hub id of a "
            "masked LM such as distilbert/distilroberta-base."
        ) from error


def _checked(network: Network, name: str) -> Network:
    _check_tokenizer(network.eval(), name)
    if not network.packed and not isinstance(network, AutoregressiveNetwork):
        architectures.check_unfamiliar(network.backbone, network.layout.ordinary_ids, name)
    return network


def _config(name: str, autoregressive: bool) -> PretrainedConfig:
    """The model's configuration. Refuses the other kind of model."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    decoder = getattr(config, "is_decoder", False) or getattr(config, "is_encoder_decoder", False)
    if autoregressive and config.model_type in ("marian", "fsmt"):
        raise InputError(f"'{name}' {TRANSLATES}")
    if autoregressive and not is_autoregressive(config):
        raise InputError(
            f"'{name}' is neither a causal nor an encoder-decoder model (its architecture is {config.model_type}). "
            "Use one such as distilbert/distilgpt2 or google-t5/t5-small."
        )
    if not autoregressive and (decoder or type(config) not in MODEL_FOR_MASKED_LM_MAPPING):
        other = ", or fine-tune this one with --stage autoregressive" * is_autoregressive(config)
        raise InputError(
            f"'{name}' is not a masked language model (its architecture is {config.model_type}). "
            f"Use a BERT-family model such as distilbert/distilroberta-base{other}."
        )
    return config


def _model_class(config: PretrainedConfig) -> type[AutoModelForMaskedLM | AutoModelForCausalLM | AutoModelForSeq2SeqLM]:
    if not is_autoregressive(config):
        return AutoModelForMaskedLM
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def _load_weights(name: str, config: PretrainedConfig, dtype: torch.dtype) -> PreTrainedModel:
    loaded = _model_class(config).from_pretrained(name, dtype=dtype, output_loading_info=True)
    backbone, report = cast(tuple[PreTrainedModel, dict[str, list[str]]], loaded)
    if missing := sorted(report["missing_keys"]):
        kind = "language model" if is_autoregressive(config) else "masked LM"
        raise InputError(
            f"'{name}' lacks {len(missing)} weights of a {kind} ({', '.join(missing[:3])}), which would be "
            "randomly initialised. Use a checkpoint saved with its output head: not a classifier, an "
            "embedding model or an ELECTRA discriminator."
        )
    return backbone


def read_manifest(name: str) -> dict[str, Any] | None:
    path = cached_file(name, MANIFEST, _raise_exceptions_for_missing_entries=False)
    if path is None:
        if (Path(name) / HEADS_FILE).exists():
            raise InputError(f"'{name}' has {HEADS_FILE} but no {MANIFEST}. Copy the whole model folder.")
        return None
    manifest = json.loads(Path(path).read_text(encoding="utf-8"))
    check_version(path, manifest.get("format_version"), LAYOUT_VERSION)
    is_known = manifest["layout"] in get_args(Kind) and manifest["attention"] in get_args(Attention)
    if not is_known or manifest.get("codec_name", "tokens") not in CODECS:
        raise InputError(f"{path} names an unknown layout, attention or codec. Restore the file, or upgrade pathmlm.")
    return manifest


def _check_tokenizer(network: Network, name: str) -> None:
    layout = network.layout
    if isinstance(network, AutoregressiveNetwork):
        if layout.sep_id is None:
            raise InputError(f"the tokenizer of '{name}' has no end-of-text token. Use a model that has one.")
        if not layout.trained and _has_target_mode(layout.tokenizer):
            raise InputError(f"'{name}' {TRANSLATES}")
    elif None in (layout.mask_id, layout.cls_id, layout.sep_id):
        raise InputError(f"the tokenizer of '{name}' lacks a mask, start or separator token. Use a BERT-family model.")
    # Given no vocabulary file, transformers makes a tokenizer of little but the special tokens.
    if len(layout.ordinary_ids) < 2:
        raise InputError(f"'{name}' has no tokenizer files. Save the tokenizer into the same folder.")
    if layout.ordinary_ids[-1] >= network.backbone.config.vocab_size:
        raise InputError(f"the tokenizer of '{name}' has more tokens than the model. Save a matching pair.")


def _has_target_mode(tokenizer: PreTrainedTokenizerBase) -> bool:
    return hasattr(tokenizer, "tgt_lang") or tokenizer(text_target="a b")["input_ids"] != tokenizer("a b")["input_ids"]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' bars and load report. We check what is missing ourselves; an unused pooler is no news."""
    with _one_at_a_time:
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
