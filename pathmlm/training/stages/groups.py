"""Groups of rollouts that share their steps up to one choice of what to keep, make it in several ways, and finish.

Two whole rollouts under noise differ in many choices, so their rewards say little about any. Here a difference in
reward has one cause. The model is frozen, so each source is rolled out once and kept in a cache.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.state import Start
from pathmlm.decoding.search.trace import DecodingPath
from pathmlm.files import atomic, writing
from pathmlm.model.network import Network
from pathmlm.model.runtime.transfer import download
from pathmlm.randomness import rng_at, seed_at
from pathmlm.text.tokenizer import Ids
from pathmlm.training.config.path import OrderConfig

FORMAT_VERSION = 2
DRAWS = 8
"""For each member of a group, to find choices that differ."""


class Groups(NamedTuple):
    """One source's rollouts: a group for each step of its greedy path but the last. Arrays are [groups, length]."""

    hidden: np.ndarray  # [groups, length, hidden size]
    tokens: np.ndarray
    logp: np.ndarray
    masked: np.ndarray
    kept: np.ndarray
    """[groups, group size, length]: the choices. The first is the greedy path's."""
    texts: list[list[str]]
    """What each choice leads to."""


class GroupCache:
    """Each source's groups, rolled out once. `identity` names the network's weights and its precision."""

    def __init__(self, network: Network, config: OrderConfig, identity: str) -> None:
        self.network, self.config = network, config
        address = seed_at(json.dumps([identity, config.steps, config.group_size, config.noise, config.spacing]))
        self.folder = Path(config.cache_dir) / f"v{FORMAT_VERSION}-{address:016x}"

    def __call__(self, sources: Sequence[Ids]) -> list[Groups]:
        files = {source: self.folder / f"{seed_at(source):016x}.safetensors" for source in sources}
        found = {source: groups for source, file in files.items() if (groups := _read(file))}
        if missing := [source for source in files if source not in found]:
            for source, groups in zip(missing, roll_out_groups(self.network, missing, self.config), strict=True):
                found[source], arrays = groups, groups._asdict()
                facts = {"texts": json.dumps(arrays.pop("texts")), "checksum": _checksum(groups)}
                with atomic(files[source], shared=True) as scratch, writing(files[source], SafetensorError):
                    save_file(arrays, scratch, facts)
        return [found[source] for source in sources]


def roll_out_groups(network: Network, rows: Sequence[Ids], config: OrderConfig) -> Iterator[Groups]:
    """Two searches: the greedy paths, and all their branches."""
    settings, (sources, source_index) = Decoding(steps=config.steps), network.sources(rows)
    blanks = (method := Parallel(network, settings)).likeliest_targets(sources)
    starts = [Start(index, next(iter(blanks[index]))) for index in source_index.tolist()]
    trace = Engine(network, settings, closes_from=method.closes_from, keeps_hidden=True).search(sources, starts)
    paths = [start.finished[0] for start in trace.beams()]
    seen = [
        torch.stack([getattr(state, name) for state in trace.states[:-1]], dim=1) for name in ("hidden", "priority")
    ]
    hidden, priority = download(seen[0].half(), seen[1])
    choices = [_choices(*own, config) for own in zip(rows, paths, priority, strict=True)]
    branches = [
        _branch(index, path, step, kept, network.layout.mask_id)
        for index, path, own in zip(source_index.tolist(), paths, choices, strict=True)
        for step, group in enumerate(own)
        for kept in group[1:]
    ]
    ends = (start.finished[0] for start in method.engine.search(sources, branches).beams())
    for path, states, kept in zip(paths, hidden, choices, strict=True):
        finished = [[path, *(next(ends) for _ in group[1:])] for group in kept]
        texts = [[end.text(network.layout.codec) for end in group] for group in finished]
        tokens, logp, masked = (np.ascontiguousarray(grid[:-1]) for grid in path.steps[:3])
        yield Groups(np.ascontiguousarray(states[: path.last, : path.length]), tokens, logp, masked, kept, texts)


def _choices(source: Ids, path: DecodingPath, priority: np.ndarray, config: OrderConfig) -> np.ndarray:
    """[groups, group size, length]. Where too few different choices are found, the greedy one is repeated."""
    groups = []
    for step, remasked in enumerate(path.steps.masked[1:]):
        noise = rng_at("group", source, step).gumbel(0, config.noise, (DRAWS * config.group_size, path.length))
        drawn = (priority[step, : path.length] + noise).argsort().argsort() >= remasked.sum()
        different = {kept.tobytes(): kept for kept in (~remasked, *drawn)}
        groups.append([*different.values(), *[~remasked] * config.group_size][: config.group_size])
    return np.array(groups)


def _branch(index: int, path: DecodingPath, step: int, kept: np.ndarray, mask_id: int) -> Start:
    target = tuple(np.where(kept, path.steps.tokens[step], mask_id).tolist())
    schedule = tuple(path.steps.masked[step + 2 :].sum(-1).tolist())
    return Start(index, target, schedule=schedule, logp=path.steps.logp[step])


def _read(file: Path) -> Groups | None:
    """None if the file is missing or damaged."""
    with suppress(FileNotFoundError, SafetensorError, ValueError, KeyError), safe_open(file, "numpy") as stored:
        arrays, facts = {name: stored.get_tensor(name) for name in Groups._fields[:-1]}, stored.metadata()
        groups = Groups(**arrays, texts=json.loads(facts["texts"]))
        return groups if _checksum(groups) == facts["checksum"] else None
    return None


def _checksum(groups: Groups) -> str:
    return hashlib.sha256(
        b"".join(one.tobytes() for one in groups[:-1]) + json.dumps(groups.texts).encode()
    ).hexdigest()


def padded(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Join arrays along their first axis, with zeros to make `axis` equal."""
    width = max(array.shape[axis] for array in arrays)
    margins = ([(0, (width - size) * (at == axis)) for at, size in enumerate(array.shape)] for array in arrays)
    return np.concatenate(list(map(np.pad, arrays, margins)))
