"""Decoding, scoring and training speed on a CPU, beside the peers: medians, with the range over rounds.

python benchmarks/speed.py decoding runs/e2e-paths runs/e2e-t5/model DATA/e2e_nlg/validation.jsonl 1,1 1,4
python benchmarks/speed.py start runs/e2e-int8
python benchmarks/speed.py linear 512
python benchmarks/speed.py scoring DATA
python benchmarks/speed.py training DATA
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import transformers
from common import peers
from common.tables import header, row
from common.timing import Times, in_turn, matmul_rate
from common.trainer import race
from more_itertools import batched

import pathmlm
from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import read_references
from pathmlm.model.architectures import linear_flops
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import load_network
from pathmlm.model.runtime.linear import Int8Linear, PrepackedLinear

BATCHES, SOURCES = (1, 32), 64


def decoding(model: str, peer: str, data: str, searches: list[str], rounds: int) -> None:
    """Both in int8 on the same threads, from texts to texts, on sources that are spread evenly over the file."""
    every = [one.asked for one in read_references(data, Columns())]
    sources, lm = every[:: len(every) // SOURCES][:SOURCES], pathmlm.load(model, device="cpu", precision="int8")
    writers = {"peer": peers.served(peer, torch.get_num_threads())}
    for search in searches:
        steps, paths = map(int, search.split(","))
        writers[search] = partial(lm.generate, steps=steps, paths=paths, batch_size=max(BATCHES))

    def run(write: Callable[[list[str]], object], size: int) -> None:
        for batch in batched(sources, size):
            write(list(batch))

    header("Batch", "CTranslate2, ms a text", "Steps, paths", "pathmlm, ms a text", "Times as fast")
    for size in BATCHES:
        times = in_turn({name: partial(run, write, size) for name, write in writers.items()}, rounds)
        each = {name: Times(1000 * own.values / len(sources)) for name, own in times.items()}
        for search in searches:
            row(size, f"{each['peer']:.0f}", search, f"{each[search]:.0f}", f"{each['peer'] / each[search]:.1f}")


def start(model: str, rounds: int) -> None:
    """From starting `pathmlm generate` to its first text, and opening alone. The model is of `export --int8`."""

    def first_text(precision: str) -> None:
        command = [sys.executable, "-m", "pathmlm", "generate", model, "--prompt", "Oslo", "--precision", precision]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            json.loads(process.stdout.readline())
            process.kill()

    work = {f"To the first text in {name}": partial(first_text, name) for name in ("fp32", "int8")}
    work["Opening with stored int8 weights"] = lambda: pathmlm.load(model, precision="int8")
    work["Opening and quantising"] = lambda: load_any(model).optimized(int8=True)
    header("Work", "Seconds")
    for name, times in in_turn(work, rounds).items():
        row(name, f"{times:.2f}")


def linear(tokens: int, rounds: int) -> None:
    """One feed-forward layer of a base model. ONEDNN_MAX_CPU_ISA=AVX2 shows a CPU without VNNI."""
    weight, inputs = torch.randn(3072, 768), torch.randn(tokens, 768)
    layers = {"fp32": PrepackedLinear(weight, None), "int8": Int8Linear(weight, None)}
    times = in_turn({name: partial(layer, inputs) for name, layer in layers.items()}, rounds)
    header("Tokens", "int8 is this many times as fast as fp32")
    row(tokens, f"{times['fp32'] / times['int8']:.1f}")


def scoring(data: Path, rate: float, rounds: int, count: int = 12) -> None:
    with (data / "arc_easy/test.jsonl").open() as file:
        questions = [json.loads(line) for line in islice(file, count)]
    asked = [(f"Question: {q['question']}\nAnswer:", [f" {text}" for text in q["choices"]["text"]]) for q in questions]
    network, plain = (
        load_network("FacebookAI/roberta-base"),
        transformers.AutoModelForMaskedLM.from_pretrained("FacebookAI/roberta-base"),
    )
    network.layout = layout = replace(network.layout, kind="suffix", attention="prefix")
    lm, texts = (
        pathmlm.PathMLM(network.optimized()),
        [layout.continuation(c, o, 0) for c, options in asked for o in options],
    )

    @torch.no_grad()
    def full_passes(model: torch.nn.Module) -> None:
        for source, target, n in texts:
            rows = torch.tensor([[*source, *target[:i], *[layout.mask_id] * (n - i)] for i in range(n)])
            model(rows).logits[range(n), range(len(source), len(source) + n)].log_softmax(-1)

    rivals = {"ours": lambda: [lm.score(*pair, scorer="left_to_right") for pair in asked]}
    rivals |= {"usual": partial(full_passes, plain), "packed": partial(full_passes, peers.packed(plain, False))}
    times, answers = in_turn(rivals, rounds, warm_up=0), [text.scored for text in texts]
    tokens = sum(map(len, {text.source for text in texts})) + sum(n * n for n in answers)
    share = linear_flops(plain.config, tokens, sum(answers)) / times["ours"].median / rate
    header("ARC-Easy questions", "Seconds", "Of the matmul rate", "Times as fast as full passes", "Those packed")
    row(
        count,
        f"{times['ours']:.1f}",
        f"{share:.0%}",
        *(f"{times[name] / times['ours']:.1f}" for name in ("usual", "packed")),
    )


def training(folder: Path, data: Path, rate: float, rounds: int) -> None:
    """With the default settings: all weights train, and examples are not grouped by source."""
    found = race(folder, "distilbert/distilroberta-base", data / "e2e_nlg/train.jsonl.gz", "cpu", 32, rounds, stride=1)
    header("Training", "Examples per second", "Of the matmul rate", "Times as fast as Trainer")
    share = Times(found.flops / found.ours.values).median / rate
    row(
        "distilroberta-base", f"{Times(32 / found.ours.values):.1f}", f"{share:.0%}", f"{found.theirs / found.ours:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["decoding", "start", "linear", "scoring", "training"])
    parser.add_argument("given", nargs="+", help="As in the examples. `decoding` ends in each STEPS,PATHS.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    rate, (first, *others) = matmul_rate(), options.given
    print(f"{torch.get_num_threads()} threads: {rate / 1e9:.0f} GFLOP/s in a large matrix product")
    if options.what == "decoding":
        decoding(first, others[0], others[1], others[2:], options.rounds)
    elif options.what == "start":
        start(first, options.rounds)
    elif options.what == "linear":
        linear(int(first), options.rounds)
    elif options.what == "scoring":
        scoring(Path(first), rate, options.rounds)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            training(Path(scratch), Path(first), rate, options.rounds)
