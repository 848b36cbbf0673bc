"""Writes the files beside it, with the code of commit 9337260:

git worktree add ../released 9337260 && cd ../released && python PATH_TO_THIS_FILE

`stored/` holds what that release stored, and `results.json` what it computed from that.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ORDERS = ("confidence", "margin", "entropy", "left_to_right", "random", "spaced", "learned")
SOURCES = [
    "Oslo, Monday, rain, 12",
    "Paris",
    "Rome, Sunday, sun, 30 degrees in Rome on Sunday",
    "Delhi, Friday, wind, 8",
]
GENERATE = [
    *({"order": order, "steps": 4, "paths": paths} for order in ORDERS for paths in (1, 3)),
    {"steps": 3, "samples": 3, "top_k": 5, "choice": "consensus"},
    {"steps": 4, "temperature": 0.8, "top_p": 0.9, "paths": 2, "seed": 3},
]
CONTINUE = [
    {"max_tokens": 10, "block": 4, "steps": 2, "paths": 2},
    {"max_tokens": 6, "method": "left_to_right", "beams": 3},
    {"max_tokens": 6, "method": "left_to_right", "top_k": 4},
    {"method": "gibbs", "length": 5, "iterations": 12},
]
SCORE = [{"scorer": name} for name in ("span", "left_to_right", "path")]
SCORE.append({"scorer": "path", "orders": 3})
OPTIONS = [" Expect rain in Oslo on Monday.", " It will be sunny.", " Expect sun in Rome on Friday."]

COMMON = "--data.train train.jsonl --data.global_batch_size 8 --data.cache_dir cache --trainer.accelerator cpu"
PATH = "--stage path --path.teacher.cache_dir cache --path.pair_every 2 --path.reward chrf"
SHORT = "--trainer.max_steps 6 --checkpoint.every_steps 3 --data.micro_batch_size 4 --optimizer.learning_rate 0.001"


def command(name, start, flags):
    return f"train --run_dir runs/{name} --model.name {start} {COMMON} {flags}".split()


RUNS = {
    "finetune": command("finetune", "pairs", SHORT),
    "path": command("path", "pairs", f"{SHORT} {PATH} --path.likelihood path --path.teacher.sources 12"),
}
"""The command of each run that is stored after three of its six steps."""


def results(load):
    """What a release computes from the models in the working folder."""
    pairs, text = load("paths", device="cpu"), load("text", device="cpu")
    found = {f"paths {own}": pairs.generate(SOURCES, **own) for own in GENERATE}
    found |= {f"text {own}": text.generate(["expect rain", "on monday ,"], **own) for own in CONTINUE}
    gaps = "Expect [MASK] [MASK] Oslo [MASK] [MASK], at [MASK]."
    found["fill"] = pairs.fill(gaps, source=SOURCES[0], steps=3, paths=2)
    generated = {case: [[one.text, one.passes, one.path, one.score] for one in own] for case, own in found.items()}
    scores = {f"score {own}": pairs.score(SOURCES[0], OPTIONS, **own) for own in SCORE}
    return {"generated": generated, "scores": scores}


def record():
    import torch
    from safetensors.torch import load_file

    import pathmlm
    from pathmlm.cli import main
    from tests.tiny import ROWS, save_tiny, write_rows

    torch.set_num_threads(1)
    os.chdir(tempfile.mkdtemp())
    save_tiny("start", "bert", spread=0.05, num_hidden_layers=2, hidden_size=24, intermediate_size=32)
    write_rows(Path("train.jsonl"), ROWS[:60])
    write_rows(Path("text.jsonl"), [{"text": text} for row in ROWS[:60] for text in row["references"]])
    long = "--trainer.max_steps 1200 --optimizer.learning_rate 0.008"
    main(command("pairs", "start", long))
    main(command("text", "start", f"{long} --data.train text.jsonl --objective.name prefix_suffix"))
    shutil.copytree("runs/pairs/model", "pairs")
    main(command("paths", "pairs", f"{PATH} --trainer.max_steps 30 --optimizer.head_learning_rate 0.01"))
    shutil.copytree("runs/paths/model", "paths")
    shutil.copytree("runs/text/model", "text")
    found = results(pathmlm.load)

    for name, words in RUNS.items():
        main(words)
        run = Path("runs", name)
        found[name] = {"metrics": (run / "metrics.csv").read_text()}
        weights = load_file(run / "model/model.safetensors") | load_file(run / "model/pathmlm_heads.safetensors")
        found[name]["weights"] = {key: value.flatten()[-3:].tolist() for key, value in weights.items()}
        for part in ("model", "tensorboard"):
            shutil.rmtree(run / part)
        (run / "checkpoints/step-00000006.ckpt").unlink()
        (run / "checkpoints/.lock").unlink(missing_ok=True)

    for folder in ("start", "cache", "runs/pairs", "runs/paths", "runs/text"):
        shutil.rmtree(folder)
    Path("text.jsonl").unlink()
    shutil.rmtree(HERE / "stored", ignore_errors=True)
    shutil.copytree(".", HERE / "stored")
    (HERE / "results.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    record()
