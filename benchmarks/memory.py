"""Peak memory and time of whole commands at 1× and 10× the rows, with a tiny model, so that the data's part shows.

python benchmarks/memory.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import transformers
from outputs import header, row

TINY = {
    "vocab_size": 1000,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 16,
}
TRAIN = "train --model.name model --data.train rows.jsonl --trainer.max_steps 20 --run_dir {folder}"
COMMANDS = {
    "`train`, cached": (70_000, TRAIN),  # past one window of the data order
    "`train`, streamed": (70_000, f"{TRAIN} --data.streaming true"),
    "`generate`": (1000, "generate model --input rows.jsonl --steps 2 --output {folder}/out.jsonl"),
    "`eval --input`": (500, "eval model --input rows.jsonl --steps 2"),
}


def measure(command: str, count: int, folder: Path) -> tuple[float, float]:
    """Megabytes and seconds."""
    rng = np.random.default_rng(0)
    with (folder / "rows.jsonl").open("w") as file:
        for ids in (rng.integers(5, 1000, 24).tolist() for _ in range(count)):
            print(json.dumps({"source": peers.as_text(ids[:12]), "target": peers.as_text(ids[12:])}), file=file)
    words, start = command.format(folder=tempfile.mkdtemp(dir=folder)).split(), time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "pathmlm", *words], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return usage.ru_maxrss / 1024, time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        peers.save_pair_model(Path(scratch) / "model", transformers.BertConfig(**TINY))
        header("Command", "Rows at 1×", "MB at 1×", "MB at 10×", "Seconds at 1×", "Seconds at 10×")
        for name, (count, command) in COMMANDS.items():
            megabytes, seconds = zip(*(measure(command, n, Path(scratch)) for n in (count, 10 * count)), strict=True)
            row(name, f"{count:,}", *(f"{value:.0f}" for value in (*megabytes, *seconds)))
