"""How long training takes to tokenise many rows.

python benchmarks/tokenizing.py --data_dir DATA

One step of a tiny model with RoBERTa's tokenizer is timed on many rows and on few. The difference is the data's part.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import transformers
from common.tables import header, row
from common.timing import Times, in_turn

from pathmlm.data.readers.shards import read_records

FEW = 100


def train(rows: int, folder: Path) -> None:
    """With a new cache each time."""
    with tempfile.TemporaryDirectory() as run:
        flags = f"--model.name {folder}/model --data.train {folder}/{rows}.jsonl --trainer.max_steps 1 --run_dir run"
        command = [sys.executable, "-m", "pathmlm", "train", *flags.split()]
        subprocess.run(command, cwd=run, check=True, stdout=sys.stderr)


def prepare(folder: Path, data: Path, rows: int) -> None:
    """E2E's rows over and over, with a number in each source so that no two are equal."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.AutoConfig.from_pretrained("FacebookAI/roberta-base", **sizes)
    for part in (tokenizer, transformers.RobertaForMaskedLM(config)):
        part.save_pretrained(folder / "model")
    pairs = [record.cells for record in read_records(str(data / "e2e_nlg/train.jsonl.gz"))]
    for count in (FEW, rows):
        with (folder / f"{count}.jsonl").open("w") as file:
            for number, pair in enumerate(islice(cycle(pairs), count)):
                print(json.dumps({"source": f"{pair['source']}, id[{number}]", "target": pair["target"]}), file=file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), options.data_dir, options.rows)
        rivals = {name: partial(train, rows, Path(scratch)) for name, rows in (("few", FEW), ("many", options.rows))}
        times = in_turn(rivals, options.rounds, warm_up=0)
    header("Rows", "Seconds in all", "Of which for the rows")
    row(f"{options.rows:,}", f"{times['many']:.0f}", f"{Times(times['many'].values - times['few'].values):.0f}")
