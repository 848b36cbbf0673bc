"""The checkpoint format: Lightning's, plus a `pathmlm` entry that makes the file stand alone."""

import pickle
import tempfile
from pathlib import Path
from typing import Any

import torch

from pathmlm.errors import InputError, check_version, first_line
from pathmlm.model.network import Network
from pathmlm.model.storage import assemble_network, save_description

FORMAT_VERSION = 1


class DamagedCheckpoint(InputError):
    """The file cannot be read at all."""


def describe(network: Network, **facts: Any) -> dict[str, Any]:
    """The `pathmlm` entry: facts about the run, and the files of a model folder except its weights."""
    with tempfile.TemporaryDirectory() as folder:
        save_description(network, Path(folder))
        files = {file.name: file.read_bytes().decode("latin-1") for file in Path(folder).iterdir() if file.is_file()}
    return {"format_version": FORMAT_VERSION, "files": files, **facts}


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open a checkpoint without running any code from it. Tensors are read when they are used."""
    if not path.is_file():
        raise InputError(f"no such checkpoint: {path}. Give a .ckpt file from a run's checkpoints folder.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
        raise DamagedCheckpoint(f"{path} is damaged or is not a checkpoint ({first_line(error)[:80]}).") from error
    if not isinstance(checkpoint, dict) or "pathmlm" not in checkpoint:
        raise InputError(f"{path} was not written by pathmlm. Give a .ckpt file from a run's checkpoints folder.")
    check_version(path, checkpoint["pathmlm"]["format_version"], FORMAT_VERSION)
    return checkpoint


def network_of(checkpoint: dict[str, Any]) -> Network:
    """The trained network in a checkpoint."""
    weights = {name.removeprefix("network."): value for name, value in checkpoint["state_dict"].items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in checkpoint["pathmlm"]["files"].items():
            (Path(folder) / Path(name).name).write_bytes(content.encode("latin-1"))
        return assemble_network(Path(folder), weights)
