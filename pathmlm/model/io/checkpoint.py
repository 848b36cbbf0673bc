"""The checkpoint format: one file that stands alone, and is the same whatever strategy and devices wrote it.

`state_dict` holds whole fp32 weights and `optimizer` whole AdamW moments, both by parameter name. `pathmlm` holds the
run's settings and the files of a model folder except its weights.
"""

import json
import logging
import pickle
import tempfile
import zipfile
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from pathmlm.errors import InputError, check_version, first_line
from pathmlm.files import WriteError, atomic, writing
from pathmlm.model import lora
from pathmlm.model.io.folder import MANIFEST, blank_network, load_network, model_errors, read_manifest, save_description
from pathmlm.model.network import Network
from pathmlm.model.usage import Usage

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONTINUING = "checkpoints/continuing"

Checkpoint = dict[str, Any]
"""A checkpoint's content, as torch.load gives it."""


class DamagedCheckpoint(InputError):
    """The file is not as it was written."""


def describe(network: Network, **facts: object) -> dict[str, object]:
    """The `pathmlm` entry."""
    with tempfile.TemporaryDirectory() as folder, writing(folder):
        save_description(network, Path(folder))
        files = {file.name: file.read_bytes().decode("latin-1") for file in Path(folder).iterdir() if file.is_file()}
    return {"format_version": FORMAT_VERSION, "files": files, **facts}


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)
    except (WriteError, RuntimeError) as error:  # torch may hide an OSError behind the second
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise InputError(
            f"cannot write {path}: {first_line(cause)}. The checkpoints before it are whole. "
            "Free some disk space, and the same command resumes."
        ) from error


def read_checkpoint(path: Path) -> Checkpoint:
    """Open a checkpoint without running any code from it. Tensors are read when they are used."""
    if not path.is_file():
        raise InputError(f"no such checkpoint: {path}. Give a .ckpt file from a run's checkpoints folder.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not compare the checksums
            if part := archive.testzip():
                raise ValueError(f"wrong checksum in {part}")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except PermissionError:
        raise
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile) as error:
        raise DamagedCheckpoint(f"{path} is damaged or is not a checkpoint ({first_line(error)[:80]}).") from error
    if not isinstance(checkpoint, dict) or "pathmlm" not in checkpoint:
        raise InputError(f"{path} was not written by pathmlm. Give a .ckpt file from a run's checkpoints folder.")
    check_version(path, checkpoint["pathmlm"]["format_version"], FORMAT_VERSION)
    return checkpoint


def step_files(folder: Path) -> list[Path]:
    """A checkpoints folder's files, the oldest first."""
    return sorted(folder.glob(f"step-{'[0-9]' * 8}.ckpt"))


def newest_checkpoint(folder: Path) -> tuple[Path, Checkpoint] | None:
    """The newest checkpoint that can be read, if the folder has any."""
    saved = step_files(folder)
    for path in reversed(saved):
        try:
            return path, read_checkpoint(path)
        except DamagedCheckpoint as error:
            log.warning("%s Trying the one before.", error)
    if saved:
        raise InputError(f"no checkpoint in {folder} can be read. Restore one, or start in another --run_dir.")
    return None


def checkpoint_at(path: Path) -> tuple[Path, Checkpoint]:
    """A checkpoint file, or the newest of a run folder."""
    if not (path / "checkpoints").is_dir():
        return path, read_checkpoint(path)
    if not (newest := newest_checkpoint(path / "checkpoints")):
        raise InputError(f"the run {path} has no checkpoint yet. Wait for one, or lower checkpoint.every_steps.")
    log.info("Using %s.", newest[0])
    return newest


def averaged(checkpoints: Sequence[tuple[Path, Checkpoint]]) -> Network:
    """The network whose weights are the mean of theirs. LoRA adapters are merged first."""
    mean = network_of(checkpoints[0][1])
    if len(checkpoints) == 1:
        return mean
    sums = {name: value.double() for name, value in mean.state_dict().items()}
    for path, checkpoint in checkpoints[1:]:
        other = network_of(checkpoint)
        weights = other.state_dict()
        same_shapes = {k: v.shape for k, v in weights.items()} == {k: v.shape for k, v in sums.items()}
        if not same_shapes or other.layout.fingerprint() != mean.layout.fingerprint():
            raise InputError(f"{path} holds another model than {checkpoints[0][0]}. Average checkpoints of one run.")
        sums = {name: total + weights[name] for name, total in sums.items()}
    mean.load_state_dict({name: total / len(checkpoints) for name, total in sums.items()})
    return mean


def network_of(checkpoint: Checkpoint, merge: bool = True) -> Network:
    """The trained network, in eval mode. Unless `merge`, it keeps its LoRA adapters apart, to train them further."""
    with tempfile.TemporaryDirectory() as folder:
        with writing(folder):
            for name, content in checkpoint["pathmlm"]["files"].items():
                (Path(folder) / Path(name).name).write_bytes(content.encode("latin-1"))
        network = blank_network(Path(folder))
    if adapters := checkpoint["pathmlm"]["lora"]:
        lora.add_adapters(network.backbone, **adapters)
    # A plain Lightning trainer saves the module that holds the network.
    weights = {name.removeprefix("network."): value for name, value in checkpoint["state_dict"].items()}
    _untie(network, weights)
    network.load_state_dict(weights)
    if adapters and merge:
        lora.merge_adapters(network.backbone)
    return network.eval()


def _untie(network: Network, weights: dict[str, torch.Tensor]) -> None:
    """Untie weights whose stored values differ. A config may tie what a model keeps apart, as Flan-T5's does."""
    first_names: dict[torch.Tensor, str] = {}
    for name, weight in list(network.named_parameters(remove_duplicate=False)):
        if (first := first_names.setdefault(weight, name)) != name and not weights[name].equal(weights[first]):
            owner, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(owner), attribute, deepcopy(weight))


def load_any(name: str, dtype: torch.dtype = torch.float32, autoregressive: bool = False) -> Network:
    """A model folder or hub id, a checkpoint, or a run folder: its model, or its newest checkpoint if unfinished.

    `autoregressive` says which kind an untouched checkpoint must be. What pathmlm has trained opens as what it is.
    """
    if folder := model_folder(name):
        warn_if_continuing(name)
        return load_network(folder, dtype, autoregressive)
    network = network_of(checkpoint_at(Path(name))[1])
    for weight in network.backbone.parameters():  # and not the buffers, as in transformers' own loading
        weight.data = weight.data.to(dtype)
    return network


def model_folder(name: str) -> str | None:
    """The model folder or hub id that a name stands for. None for a checkpoint, and for a run that has only those."""
    path = Path(name)
    if (path / "config.json").exists():
        return name
    is_run = (path / "checkpoints").is_dir()
    if (is_run and (path / "model").is_dir()) or (path / "model" / MANIFEST).exists():  # the second is `fit`'s folder
        return str(path / "model")
    return None if is_run or path.suffix == ".ckpt" else name


def warn_if_continuing(name: str) -> None:
    if (Path(name) / CONTINUING).exists():
        log.warning("%s is being trained further. Using its earlier model; name a checkpoint for a later one.", name)


def stored_usage(name: str) -> Usage:
    return Usage(**_manifest(name).get("usage", {}))


def is_trained(name: str) -> bool:
    """Whether pathmlm has trained it."""
    return bool(_manifest(name))


def _manifest(name: str) -> dict[str, Any]:
    """Of the model that `load_any` would open. Empty for an untouched one."""
    if not (folder := model_folder(name)):
        return json.loads(checkpoint_at(Path(name))[1]["pathmlm"]["files"][MANIFEST])
    with model_errors(folder):
        return read_manifest(folder) or {}


def model_type(name: str) -> str:
    """The architecture of what `load_any` would open, such as `t5`."""
    if not (folder := model_folder(name)):
        return load_any(name).backbone.config.model_type
    with model_errors(folder):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type
