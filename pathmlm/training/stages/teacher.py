"""Path distillation: the starting model decodes slowly, and its outputs become the targets."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path

import torch
from lightning import Trainer
from tqdm import tqdm

from pathmlm.data.store import Example, Store
from pathmlm.decoding.methods.parallel import Job, search_jobs
from pathmlm.decoding.search import Search
from pathmlm.decoding.similarity import Similarity
from pathmlm.files import write_text
from pathmlm.inference.generator import seeded
from pathmlm.model.batch import Ids
from pathmlm.model.cpu.prepacked import prepack
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched
from pathmlm.training.distributed.strategies import autocast
from pathmlm.training.path_config import TeacherConfig

FORMAT_VERSION = 1
SOURCES_PER_FILE = 32


def distil(
    teacher: Network, trainer: Trainer, data: Store, config: TeacherConfig, reward: Similarity, copies: int
) -> Store:
    """`copies` examples for each of `config.sources` sources.

    The sources and their files do not depend on the run's seed, so runs share the cache, and a broken one goes on where
    it stopped. The ranks share out the files.
    """
    folder = Path(config.cache_dir) / f"v{FORMAT_VERSION}-{fingerprint(teacher)}"
    search = Search(_fast_copy(teacher, trainer.precision), config.decoding())
    settings = json.dumps([trainer.precision, search.settings.order, *config.search])

    def files() -> Iterator[tuple[Path, tuple[Ids, ...]]]:
        chunks = batched(data.sources(config.sources), SOURCES_PER_FILE)
        return ((folder / f"{seed_at(settings, *chunk):016x}.json", chunk) for chunk in chunks)

    own = islice(files(), trainer.global_rank, None, trainer.world_size)
    total = math.ceil(min(data.source_count(), config.sources or math.inf) / SOURCES_PER_FILE / trainer.world_size)
    for file, chunk in tqdm(own, "Teacher", total, disable=None if trainer.is_global_zero else True, delay=1):
        if not file.exists():
            with autocast(teacher.device, trainer.precision):
                outcomes = search_jobs(search, list(seeded((Job(source, None) for source in chunk), search.settings)))
            write_text(file, json.dumps([[c.tokens for c in (o.best, *o.candidates)] for o in outcomes]))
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


def _fast_copy(teacher: Network, precision: str) -> Network:
    if precision == "32-true":
        return prepack(deepcopy(teacher))
    if precision == "bf16-mixed":  # cast once, where autocast would cast at every pass
        teacher = deepcopy(teacher)
        for layer in teacher.backbone.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(torch.bfloat16)
    return teacher
