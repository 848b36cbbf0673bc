"""A config for each stage of `fit`, sized from timed steps. It is made once, and stored."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from pathmlm.data.schema.rows import without_empty
from pathmlm.errors import InputError, RowCount, check_version
from pathmlm.model.io.checkpoint import is_trained
from pathmlm.pipeline.config import NO_TEACHER, FitConfig
from pathmlm.pipeline.sizes import Work, batch_size, holdout_size, needed, sized
from pathmlm.training.config.parsing import parse, python_arguments
from pathmlm.training.run.dry_run import seconds_per_step
from pathmlm.training.run.holdout import recipe_of
from pathmlm.training.run.run import Run
from pathmlm.training.run.trainer import planned_devices, uses_cpu
from pathmlm.training.stages.splits import open_corpora

FORMAT_VERSION = 1
FEWEST_SOURCES, FEWEST_STEPS = 20, 10
STAGE_SECONDS = 25
"""For a stage to load, validate and save."""
CHOOSING = 4
"""What a held-out source costs in validation, choosing and the report, in training examples of the student."""

Settings = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    given: Settings
    """`FitConfig.fixed`"""
    stages: dict[str, Settings]
    """The config of each stage, in order, by its folder's name."""
    minutes: dict[str, float]
    """What each part is expected to take."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path, config: FitConfig) -> Self:
        stored = yaml.safe_load(path.read_bytes())
        check_version(path, stored.get("format_version"), FORMAT_VERSION)
        given, fixed = stored["given"], config.fixed
        if changed := [f"{key} {given.get(key)}" for key in given | fixed if given.get(key) != fixed.get(key)]:
            raise InputError(f"{path} was planned for {', '.join(changed)}. Restore that, or choose another --run_dir.")
        return cls(**stored)

    def as_yaml(self) -> str:
        return yaml.safe_dump(asdict(self), sort_keys=False)

    def summary(self) -> str:
        steps = {
            name: f"{own['trainer.max_steps']} steps of {own['data.global_batch_size']}, from {own['model.name']}"
            for name, own in self.stages.items()
        }
        lines = (f"  {name:13}{minutes:6.1f} min  {steps.get(name, '')}" for name, minutes in self.minutes.items())
        return "\n".join([f"The plan, for about {sum(self.minutes.values()):.0f} minutes:", *map(str.rstrip, lines)])


def make_plan(config: FitConfig) -> Plan:
    """Any mistake in the data or the models is found here, by preparing the first two stages as dry runs."""
    folder, data = Path(config.run_dir), {"data.train": config.train, "data.validation": config.validation}
    train, options, *_ = parse(python_arguments({**data, **config.settings}))
    corpora, on_cpu, devices = open_corpora(train.data), uses_cpu(options), planned_devices(options)
    if corpora.kind != "pair" or corpora.hold_questions:
        raise InputError(f"fit needs rows with a source and a target. For {config.train}, use `pathmlm train`.")
    keys = [(hash(row.key), len(row.targets)) for row in without_empty(corpora.train[0].rows(), RowCount())]
    rows, sources = sum(count for _, count in keys), len(dict(keys))
    if sources < FEWEST_SOURCES:
        raise InputError(f"{config.train} has {sources} different sources, and fit needs {FEWEST_SOURCES}. Add rows.")
    trains_teacher = config.teacher != NO_TEACHER and not is_trained(config.teacher)
    size, held_out = batch_size(rows, devices, on_cpu), holdout_size(sources, on_cpu)
    shared: Settings = {key: value for key, value in config.settings.items() if key not in config.machine} | data
    shared |= {"data.holdout": _holdout(config, held_out), "data.cache_dir": str(folder / "cache")}
    shared |= {"data.global_batch_size": size, "model.freeze_embeddings": True, "optimizer.final_ratio": 0.0}
    shared |= {"checkpoint.keep": 1, "checkpoint.every_steps": 10**6, "checkpoint.every_minutes": 5}
    shared |= {"trainer.precision": "auto", "trainer.limit_val_batches": 2, "evaluation.sources": 0}
    stages: dict[str, Settings] = {
        "teacher": {"stage": "autoregressive", "model.name": config.teacher},
        "student": {"stage": "path", "model.name": config.student, "path.steps": 2, "path.teacher.sources": 0},
        "paths": {"stage": "preference", "model.name": str(folder / "student/model")},
    }
    stages = {name: shared | own | {"run_dir": str(folder / name)} for name, own in stages.items()}
    stages["teacher"]["data.targets_per_source"] = min(4, rows // sources)
    stages["paths"]["data.global_batch_size"] = batch_size(0, devices, on_cpu) * (1 if on_cpu else 2)

    teacher = _timed(stages["teacher"] | config.machine)[0] if trains_teacher else 0.0
    student, heads = _timed(stages["student"] | config.machine)
    steps = 1 if "recurrent" in heads else 2  # with which further steps add little
    stages["paths"] |= {"preference.steps": steps, "preference.paths": 6}
    # A CPU decodes a text in about the time that it trains on one. A GPU waits for the host at every token.
    decoding = 0.0 if config.teacher == NO_TEACHER else (teacher or student) * (0.8 if on_cpu else 5)
    seconds = Work(teacher, decoding, student, student * ((1 + 1.5 * bool(decoding)) * steps if on_cpu else 20))
    other = (STAGE_SECONDS * (3 + trains_teacher) + CHOOSING * held_out * seconds.paths / 2) / 60
    sources -= shared["data.holdout"]
    work = sized(needed(rows, sources), seconds, sources, config.minutes and max(config.minutes - other, 1e-9))
    if work.student < FEWEST_STEPS * size:
        least = other + FEWEST_STEPS * size * sum(seconds) / 60
        raise InputError(f"that is too little time on this machine. Give --minutes {math.ceil(least)} or far more.")

    for name, epoch in (("teacher", rows), ("student", work.distillation if decoding else rows), ("paths", math.inf)):
        examples, own = getattr(work, name), stages[name]
        own["trainer.max_steps"] = own["trainer.val_check_interval"] = math.ceil(
            examples / own["data.global_batch_size"]
        )
        own["model.dropout"] = 0.1 if examples > 4 * epoch else 0.0
    if decoding:
        taught, model = (
            math.ceil(work.distillation),
            str(folder / "teacher/model") if trains_teacher else config.teacher,
        )
        stages["paths"]["preference.judge"] = model
        stages["student"] |= {
            "path.teacher.model": model,
            "path.teacher.sources": min(taught, sources),
            "path.teacher.new_sources": max(0, taught - sources),
            "path.teacher.cache_dir": str(folder / "cache"),
        }
    stages["paths"] |= {
        "preference.sources": math.ceil(work.paths),
        "preference.new_sources": math.ceil(work.paths / 2),
    }
    minutes = {name: count * each / 60 for name, count, each in zip(Work._fields, work, seconds, strict=True) if each}
    kept = {name: own for name, own in stages.items() if name in minutes}
    return Plan(config.fixed, kept, {name: round(value, 1) for name, value in (minutes | {"the rest": other}).items()})


def _holdout(config: FitConfig, usual: int) -> int:
    """A trained teacher has learnt all but its own held-out rows."""
    if config.validation:
        return 0
    if config.teacher == NO_TEACHER or not is_trained(config.teacher):
        return usual
    if not (own := (recipe_of(Path(config.teacher)) or {}).get("data", {}).get("holdout")):
        raise InputError(f"{config.teacher} held out no rows, so none can judge it. Give others as --validation.")
    return own


def _timed(stage: Settings) -> tuple[float, list[str]]:
    """The seconds that a stage trains on one example, and the heads that its data gives it."""
    run = Run(python_arguments(stage | {"dry_run": True}))
    return seconds_per_step(run, steps=3) / stage["data.global_batch_size"], list(run.module.network.heads)
