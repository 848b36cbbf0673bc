"""Running a plan's stages in order. Whatever has finished is not done again."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
import yaml

from pathmlm.errors import InputError, refuse
from pathmlm.files import exclusive, write_text
from pathmlm.pipeline.config import FitConfig
from pathmlm.pipeline.plan import DottedSettings, Plan, make_plan
from pathmlm.pipeline.report import REPORT, finish
from pathmlm.training.checkpoints.folder import RunFolder
from pathmlm.training.config.parsing import parse, python_arguments
from pathmlm.training.run.run import Run
from pathmlm.training.run.trainer import planned_devices, silence_libraries, uses_cpu

log = logging.getLogger(__name__)

PLAN = "plan.yaml"


def fit(config: FitConfig) -> str:
    """Plan, train, choose and report, as far as that is still to do. Returns the report's text."""
    refuse(config.problems())
    folder = Path(config.run_dir)
    if any(int(os.environ.get(name, 1)) > 1 for name in ("WORLD_SIZE", "SLURM_NTASKS")):
        raise InputError("fit starts its own ranks, on one node. Run it as one task, with --trainer.devices.")
    is_new = not folder.exists() or (folder.is_dir() and {one.name for one in folder.iterdir()} <= {"cache", ".lock"})
    if not is_new and not (folder / PLAN).exists():
        raise InputError(f"{folder} exists and is not a folder of `fit`. Choose another --run_dir.")
    silence_libraries()
    plan = make_plan(config) if is_new else Plan.read(folder / PLAN, config)
    with exclusive(folder / ".lock", f"fitting in {folder}", "--run_dir"):
        if not (folder / REPORT).exists():
            log.info("%s", plan.summary())
            if is_new:
                plan.check_rows(config.machine)
                write_text(folder / PLAN, plan.as_yaml())
            options = parse(python_arguments(config.machine)).options
            for name, stage in plan.stages.items():
                if not RunFolder(folder / name).has_final_model():
                    log.info("\nStage: %s", name)
                    _train(stage | config.machine, planned_devices(options), folder / "cache" / f"{name}.yaml")
            finish(plan, folder, torch.device("cpu" if uses_cpu(options) else "cuda"))
    return (folder / REPORT).read_text(encoding="utf-8")


def _train(stage: DottedSettings, devices: int, file: Path) -> None:
    """Lightning starts further ranks by repeating the process's command, so then a stage needs a process of its own."""
    if devices == 1 and stage.get("trainer.strategy", "auto") == "auto":
        Run(python_arguments(stage)).train()
        return
    write_text(file, yaml.safe_dump(stage))
    with subprocess.Popen(
        [sys.executable, "-m", "pathmlm", "train", "--config", file], stdout=subprocess.DEVNULL
    ) as run:
        before = signal.signal(signal.SIGTERM, lambda *_: run.terminate())
        status = run.wait()
        signal.signal(signal.SIGTERM, before)
    if status:
        raise SystemExit(status)
