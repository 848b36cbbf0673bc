"""Path distillation: the starting model decodes slowly, and its outputs become the targets."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import torch
from lightning import Trainer
from tqdm import tqdm

from pathmlm.data.examples import Example
from pathmlm.decoding.generation import Job, decode
from pathmlm.decoding.search import Search
from pathmlm.decoding.similarity import Similarity
from pathmlm.files import write_text
from pathmlm.model.batch import Ids
from pathmlm.model.network import Network
from pathmlm.model.prepacked import prepack
from pathmlm.model.storage import fingerprint
from pathmlm.randomness import seed_at
from pathmlm.training.config import TeacherConfig

FORMAT_VERSION = 1
SOURCES_PER_FILE = 32


def distil(
    teacher: Network,
    references: Mapping[Ids, Sequence[str]],
    config: TeacherConfig,
    reward: Similarity,
    trainer: Trainer,
) -> list[Example]:
    """One example for each of `config.sources` sources.

    The sources and their files do not depend on the run's seed, so runs share the cache, and a broken one goes on where
    it stopped. The ranks share out the files.
    """
    sources = sorted(references, key=lambda source: seed_at("teacher", source))[: config.sources]
    folder = Path(config.cache_dir) / f"v{FORMAT_VERSION}-{fingerprint(teacher)}"
    search = Search(_fast_copy(teacher, trainer.precision), config.decoding())
    settings = json.dumps([trainer.precision, asdict(search.settings)])
    chunks = [sources[at : at + SOURCES_PER_FILE] for at in range(0, len(sources), SOURCES_PER_FILE)]
    files = {folder / f"{seed_at(settings, *chunk):016x}.json": chunk for chunk in chunks}
    missing = [file for file in list(files)[trainer.global_rank :: trainer.world_size] if not file.exists()]
    for file in tqdm(missing, "Teacher", unit="batch", disable=None if trainer.is_global_zero and missing else True):
        with trainer.precision_plugin.forward_context():
            outcomes = list(decode(search, [Job(source, None) for source in files[file]]))
        write_text(file, json.dumps([[c.tokens for c in (o.best, *o.candidates)] for o in outcomes]))
    trainer.strategy.barrier()

    examples = []
    for file, chunk in files.items():
        for source, candidates in zip(chunk, json.loads(file.read_text(encoding="utf-8")), strict=True):
            if config.choice == "reward":
                candidates.sort(key=lambda tokens: -reward(teacher.layout.decode(tokens), references[source]))
            examples.append(Example(source, tuple(candidates[0])))
    return examples


def _fast_copy(teacher: Network, precision: str) -> Network:
    if precision == "32-true":
        return prepack(deepcopy(teacher))
    if precision == "bf16-mixed":  # cast once, where autocast would cast at every pass
        teacher = deepcopy(teacher)
        for layer in teacher.backbone.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(torch.bfloat16)
    return teacher
