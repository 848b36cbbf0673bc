"""Peak memory and time of whole commands at 1× and 10× the rows, with a tiny model, so that the data's part shows.

python benchmarks/memory.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common.tables import header, row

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
    """Megabytes, and CPU seconds on one thread."""
    rng = np.random.default_rng(0)
    with (folder / "rows.jsonl").open("w") as file:
        for ids in ([f"w{i}" for i in rng.integers(5, 1000, 24).tolist()] for _ in range(count)):
            print(json.dumps({"source": " ".join(ids[:12]), "target": " ".join(ids[12:])}), file=file)
    words = command.format(folder=tempfile.mkdtemp(dir=folder)).split()
    process = subprocess.Popen([sys.executable, "-m", "pathmlm", *words], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", CUDA_VISIBLE_DEVICES="")
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own: a child's peak memory counts from its parent's.
        save = f"save_pair_model(Path('{scratch}/model'), transformers.BertConfig(**{TINY}))"
        code = f"from common.peers import *; {save}"
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
        header("Command", "Rows at 1×", "MB at 1×", "MB at 10×", "CPU seconds at 1×", "CPU seconds at 10×")
        for name, (count, command) in COMMANDS.items():
            megabytes, seconds = zip(*(measure(command, n, Path(scratch)) for n in (count, 10 * count)), strict=True)
            row(name, f"{count:,}", *(f"{value:.0f}" for value in (*megabytes, *seconds)))
