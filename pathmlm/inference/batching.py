"""Jobs into batches that are sized by their tokens, and that are the same in every run on the same kind of device."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.model.runtime.memory import batch_limit
from pathmlm.randomness import seed_at
from pathmlm.sequences import batched_within


def job_batches(method: DecodingMethod, jobs: Iterable[Job], device: torch.device) -> Iterator[list[Job]]:
    @cache
    def limit(source: int, target: int) -> int:
        return batch_limit(method.cost(source, target, device), device, method.settings.batch_size)

    sized = ((job, len(job.target) if job.target else method.room) for job in seeded(jobs, method.settings))
    return batched_within((job, limit(len(job.source), target)) for job, target in sized)


def seeded(jobs: Iterable[Job], settings: Decoding) -> Iterator[Job]:
    """A job's random draws depend on its own tokens, and on how often it has come before."""
    seen: Counter[int] = Counter()
    is_random = settings.is_random
    for job in jobs:
        if is_random:  # else nothing is remembered
            key = seed_at(job.source, job.target or ())
            job = job._replace(seed=seed_at(settings.seed, job.source, job.target or (), seen[key]))
            seen[key] += 1
        yield job
