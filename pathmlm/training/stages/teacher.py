"""Path distillation: the starting model decodes slowly, and its outputs become the targets."""

import json
import math
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from lightning import Trainer
from tqdm import tqdm

from pathmlm.data.store import Example, Store
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.similarity import Similarity
from pathmlm.files import write_text
from pathmlm.inference.batching import job_batches
from pathmlm.model.batch import Ids
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.memory import batch_limit, naming_the_cure
from pathmlm.model.network import Network
from pathmlm.model.optimize import optimize
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched, batched_within
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.path_config import TeacherConfig

FORMAT_VERSION = 1
SOURCES_PER_FILE = 32


class CacheFile(NamedTuple):
    """It holds each source's candidates, the chosen one first."""

    path: Path
    sources: tuple[Ids, ...]


def distil(
    teacher: Network, trainer: Trainer, data: Store, config: TeacherConfig, reward: Similarity, copies: int
) -> Store:
    """`copies` examples for each of `config.sources` sources.

    The sources and their files do not depend on the run's seed, so runs share the cache, and a broken one goes on where
    it stopped. The ranks share out the files.
    """
    folder = Path(config.cache_dir) / f"v{FORMAT_VERSION}-{fingerprint(teacher)}"
    method = Parallel(_fast_copy(teacher, trainer.precision), config.decoding())
    settings = json.dumps([trainer.precision, method.settings.order, *config.search])

    def files() -> Iterator[CacheFile]:
        chunks = batched(data.sources(config.sources), SOURCES_PER_FILE)
        return (CacheFile(folder / f"{seed_at(settings, *chunk):016x}.json", chunk) for chunk in chunks)

    own = islice(files(), trainer.global_rank, None, trainer.world_size)
    total = math.ceil(min(data.source_count(), config.sources or math.inf) / SOURCES_PER_FILE / trainer.world_size)
    with (
        naming_the_cure("Lower path.teacher.paths or path.teacher.lengths."),
        autocast(teacher.device, trainer.precision),
    ):
        _decode(method, tqdm(own, "Teacher", total, disable=None if trainer.is_global_zero else True, delay=1))
    trainer.strategy.barrier()

    outputs = Store.create()
    for file, chunk in files():
        for source, candidates in zip(chunk, json.loads(file.read_text(encoding="utf-8")), strict=True):
            if config.choice == "reward":
                references = data.references(source)
                candidates.sort(key=lambda tokens: -reward(teacher.layout.decode(tokens), references))
            outputs.add(Example(source, tuple(candidates[0])))
    outputs.repeat(copies)
    return outputs.finish()


def _decode(method: Parallel, files: Iterable[CacheFile]) -> None:
    """Write those that are missing. As many as fill the device are decoded together, in the same groups every time."""
    device = method.network.device

    def group_size(file: CacheFile) -> int:
        return batch_limit(
            method.cost(max(map(len, file.sources)), method.room, device).times(len(file.sources)), device
        )

    for group in batched_within((file, group_size(file)) for file in files):
        if not all(file.path.exists() for file in group):
            jobs = (Job(source, None) for file in group for source in file.sources)
            outcomes = (outcome for batch in job_batches(method, jobs, device) for outcome in method.search(batch))
            for file in group:
                found = [[c.tokens for c in (o.best, *o.candidates)] for o in islice(outcomes, len(file.sources))]
                if not file.path.exists():
                    write_text(file.path, json.dumps(found))


def _fast_copy(teacher: Network, precision: str) -> Network:
    if precision == "32-true":
        return optimize(deepcopy(teacher))
    if precision == "bf16-mixed":  # cast once, where autocast would cast at every pass
        teacher = deepcopy(teacher)
        for layer in teacher.backbone.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(torch.bfloat16)
    return teacher
