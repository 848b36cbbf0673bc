"""A config for each stage of `fit`, sized from timed steps. It is made once, and stored."""

import logging
import math
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from pathmlm.data.readers.shards import fingerprint_of, shards_of
from pathmlm.data.schema.rows import read_references, without_empty
from pathmlm.decoding.rerank.judge import checked_judge
from pathmlm.errors import InputError, RowCount, check_version
from pathmlm.model.io.checkpoint import is_trained, load_any
from pathmlm.pipeline.config import NO_TEACHER, FitConfig
from pathmlm.pipeline.sizes import Work, batch_size, holdout_size, needed, sample_share, sized
from pathmlm.training.config.parsing import parse, python_arguments
from pathmlm.training.config.train import DataConfig
from pathmlm.training.run.dry_run import seconds_per_step
from pathmlm.training.run.holdout import recipe_of
from pathmlm.training.run.run import Run
from pathmlm.training.run.trainer import planned_devices, uses_cpu
from pathmlm.training.stages.splits import open_corpora

FORMAT_VERSION = 1
FEWEST_SOURCES, FEWEST_STEPS = 20, 10
TIMED_STEPS = 12
"""With the lengths of its rows, one step can take twice as long as another."""
FEW_ROWS = 20_000
"""So many are tokenised at once. Of a larger file, both the timed steps and the stages take a sample."""
TOKENISING_SECONDS = 5e-4
"""For one row. On a GPU that is as much as training on it."""
STAGE_SECONDS = 12
"""For a stage to load, validate and save."""
CHOOSING = 2
"""What a held-out source costs in validation, choosing and the report, in training examples of the student."""
CPU_COSTS, GPU_COSTS = (0.65, 3, 0.7), (5, 25, 20)
"""What decoding a source costs, in the teacher's training examples, and rolling one out with a judge and without, in
the student's. Those of a GPU, which waits for the host there, are guesses."""
FEWEST_WINNER_STEPS = 30
"""A new optimiser's first steps throw a trained network off. So a shorter preference stage trains the value alone."""
USUAL = {
    "model.freeze_embeddings": True,
    "optimizer.final_ratio": 0.0,
    "checkpoint.keep": 1,
    "checkpoint.every_steps": 10**6,
    "checkpoint.every_minutes": 5,
    "evaluation.sources": 0,
    "trainer.precision": "auto",
    "trainer.limit_val_batches": 2,
}

DottedSettings = dict[str, Any]
Stages = dict[str, DottedSettings]


@dataclass(frozen=True)
class Plan:
    given: DottedSettings
    """The settings and the data that it was made for."""
    stages: Stages
    """The config of each stage, in order, by its folder's name."""
    minutes: dict[str, float]
    """What each part is expected to take."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path, config: FitConfig) -> Self:
        stored = yaml.safe_load(path.read_bytes())
        check_version(path, stored.get("format_version"), FORMAT_VERSION)
        given, fixed = stored["given"], _given(config)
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
        sample = self.stages["student"]["data.sample"]
        ending = f", which suffice for {100 * sample:g}% of the sources:" if sample < 1 else ":"
        total = sum(self.minutes.values())
        return "\n".join([f"The plan, for about {total:.0f} minutes{ending}", *map(str.rstrip, lines)])

    def check_rows(self, machine: DottedSettings) -> None:
        """Tokenise the rows for both models, which finds any mistake in them. The stages then read the cache."""
        for stage in (own for name, own in self.stages.items() if name != "paths"):
            untaught = {key: value for key, value in stage.items() if not key.startswith("path.teacher.")}
            _prepared(untaught | machine | ({"path.teacher.sources": 0} if stage["stage"] == "path" else {}))


def make_plan(config: FitConfig) -> Plan:
    """Any mistake in the models is found here, by preparing the first two stages as dry runs."""
    began = time.monotonic()
    given = {"data.train": config.train, "data.validation": config.validation, **config.settings}
    train, options, *_ = parse(python_arguments(given))
    (rows, sources), on_cpu = _counts(train.data), uses_cpu(options)
    reading = time.monotonic() - began
    held_out, teacher = holdout_size(sources, on_cpu), None if config.teacher == NO_TEACHER else config.teacher
    trains_teacher = teacher is not None and not is_trained(teacher)
    holdout = 0 if config.validation else _teachers_holdout(teacher) if teacher and not trains_teacher else held_out
    if teacher and not trains_teacher:
        checked_judge(load_any(teacher), teacher)
    shared = {key: value for key, value in given.items() if key not in config.machine} | {"data.holdout": holdout}
    stages = _stages(config, shared, rows, sources, planned_devices(options), on_cpu)

    timing = config.machine | ({"data.sample": FEW_ROWS / rows, "data.holdout": 0} if rows > FEW_ROWS else {})
    each = _timed(stages["teacher"] | timing)[0] if trains_teacher else 0.0
    student, usual_steps = _timed(stages["student"] | timing)
    steps = 1 if usual_steps == 1 else 2  # more gain little
    stages["student"]["path.steps"] = stages["paths"]["preference.steps"] = steps
    decoding, judged, alone = CPU_COSTS if on_cpu else GPU_COSTS
    paths = (judged if teacher else alone) * steps
    seconds = Work(each, decoding * (each or student) * bool(teacher), student, paths * student)
    starts = (STAGE_SECONDS + reading) * (3 + trains_teacher)
    rest = (starts + CHOOSING * held_out * student + time.monotonic() - began) / 60
    work = sized(needed(rows, sources), seconds, sources - holdout, config.minutes and max(config.minutes - rest, 1e-9))
    if work.student < (fewest := FEWEST_STEPS * stages["student"]["data.global_batch_size"]):
        least = math.ceil(rest + fewest * sum(seconds) / 60)
        raise InputError(f"that is too little time on this machine. Give --minutes {least}, or far more.")

    sample = sample_share(work, sources) if rows > FEW_ROWS else 1.0
    minutes = {name: count * own / 60 for name, count, own in zip(Work._fields, work, seconds, strict=True) if own}
    is_judged = work.paths >= FEWEST_WINNER_STEPS * stages["paths"]["data.global_batch_size"]
    work = work._replace(paths=work.paths * (judged / alone if teacher and not is_judged else 1))
    _set_lengths(stages, work, rows, sample)
    if teacher:
        model, taught = f"{stages['teacher']['run_dir']}/model" if trains_teacher else teacher, work.distillation
        _set_teacher(stages, model, math.ceil(taught), round(sample * (sources - holdout)), is_judged)
    rounded = {name: round(value, 1) for name, value in (minutes | {"the rest": rest}).items()}
    return Plan(_given(config), {name: own for name, own in stages.items() if name in minutes}, rounded)


def _counts(data: DataConfig) -> tuple[int, int]:
    """The training examples, and their different sources."""
    corpora = open_corpora(data)
    if corpora.kind != "pair" or corpora.hold_questions:
        raise InputError(f"fit needs rows with a source and a target. For {corpora.name}, use `pathmlm train`.")
    if data.validation and len(read_references(data.validation, data.columns)) < 2:
        raise InputError(f"{data.validation} needs sources to choose on, and others to report on. Add rows.")
    targets: Counter[int] = Counter()
    for row in without_empty(corpora.train[0].rows(), RowCount()):
        targets[hash(row.key)] += len(row.targets)
    if (sources := len(targets)) < FEWEST_SOURCES:
        raise InputError(f"{corpora.name} has {sources} different sources, and fit needs {FEWEST_SOURCES}. Add rows.")
    return targets.total(), sources


def _stages(config: FitConfig, given: DottedSettings, rows: int, sources: int, devices: int, on_cpu: bool) -> Stages:
    """As yet without lengths, and with a student that learns the references."""
    folder = Path(config.run_dir)
    shared = USUAL | given | {"data.cache_dir": str(folder / "cache")}
    shared["data.global_batch_size"] = batch_size(rows, devices, on_cpu)
    stages: Stages = {
        "teacher": {
            "stage": "autoregressive",
            "model.name": config.teacher,
            "data.targets_per_source": min(4, rows // sources),
        },
        "student": {"stage": "path", "model.name": config.student, "path.teacher.sources": 0},
        "paths": {
            "stage": "preference",
            "model.name": str(folder / "student/model"),
            "data.global_batch_size": batch_size(0, devices, on_cpu),
        },
    }
    return {name: shared | own | {"run_dir": str(folder / name)} for name, own in stages.items()}


def _set_lengths(stages: Stages, work: Work, rows: int, sample: float) -> None:
    """A stage that sees its texts many times gets dropout."""
    for name, texts in (("teacher", rows), ("student", max(rows, work.distillation)), ("paths", math.inf)):
        examples, own = getattr(work, name), stages[name]
        steps = math.ceil(examples / own["data.global_batch_size"])
        own |= {"trainer.max_steps": steps, "trainer.val_check_interval": steps, "data.sample": sample}
        own["model.dropout"] = 0.1 if examples > 4 * texts else 0.0
    half = math.ceil(work.paths / 2)
    stages["paths"] |= {"preference.sources": half, "preference.new_sources": half}


def _set_teacher(stages: Stages, model: str, taught: int, sources: int, is_judge: bool) -> None:
    cache = stages["student"]["data.cache_dir"]
    stages["paths"] |= {"preference.judge": model, "preference.cache_dir": cache} if is_judge else {}
    stages["student"] |= {
        "path.teacher.model": model,
        "path.teacher.sources": min(taught, sources),
        "path.teacher.new_sources": max(0, taught - sources),
        "path.teacher.cache_dir": cache,
    }


def _given(config: FitConfig) -> DottedSettings:
    return config.fixed | {"data with the hash": fingerprint_of(shards_of(config.train, "train"))}


def _teachers_holdout(teacher: str) -> int:
    """A trained teacher has learnt all but its own held-out rows."""
    if not (own := (recipe_of(Path(teacher)) or {}).get("data", {}).get("holdout")):
        raise InputError(f"{teacher} held out no rows, so none can judge it. Give others as --validation.")
    return own


def _timed(stage: DottedSettings) -> tuple[float, int | None]:
    """The seconds that a stage spends on one example, and the decoding steps that its data gives it."""
    step = seconds_per_step(run := _prepared(stage), TIMED_STEPS)
    return step / stage["data.global_batch_size"] + TOKENISING_SECONDS, run.stage.usual_steps


def _prepared(stage: DottedSettings) -> Run:
    log, level = logging.getLogger("pathmlm"), logging.getLogger("pathmlm").level
    log.setLevel(logging.ERROR)  # the stage itself will say it all
    try:
        return Run(python_arguments(stage | {"dry_run": True}))
    finally:
        log.setLevel(level)
