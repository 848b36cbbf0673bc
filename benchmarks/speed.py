"""Decoding, scoring and training speed on a CPU, beside the peers: medians, with the range over rounds.

python benchmarks/speed.py --data_dir DATA [--only decoding,scoring,training]
"""

import argparse
import json
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers
from common import peers
from common.tables import header, row
from common.timing import Times, clock, in_turn, matmul_rate
from common.trainer import race

import pathmlm
from pathmlm.model.architectures import linear_flops
from pathmlm.model.io.folder import load_network
from pathmlm.model.runtime.optimize import optimize

TOKENS = 32
CASES = [  # batch, source tokens, steps, peers
    (1, 32, 4, ["GPT-2", "BART-base"]),
    (8, 32, 4, ["GPT-2"]),
    (1, 32, 8, ["plain sampler"]),
    (1, 384, 8, ["plain sampler"]),
]


def decoding(folder: Path, rate: float, rounds: int) -> None:
    config = transformers.RobertaConfig(**peers.ROBERTA_BASE)
    model, usual = peers.save_pair_model(folder / "roberta", config), {"GPT-2": peers.gpt2(), "BART-base": peers.bart()}
    usual["plain sampler"] = transformers.AutoModelForMaskedLM.from_pretrained(model)
    ours = {precision: pathmlm.load(model, device="cpu", precision=precision) for precision in ("fp32", "int8")}
    variants = {(name, "usual"): peer for name, peer in usual.items()}
    variants |= {(name, p): peers.packed(peer, p == "int8") for name, peer in usual.items() for p in ours}
    header("Batch, source, steps", "Precision", "Seconds", "Of the matmul rate", "Peer", "Times as fast", "Peer packed")
    for batch, length, steps, names in CASES:
        ids = torch.randint(5, 50000, (batch, length))
        texts = [peers.as_text(source[2:]) for source in ids.tolist()]  # two are special tokens
        used = list(ours)[: 2 if (batch, steps) == (1, 4) else 1]
        rivals = {p: partial(ours[p].generate, texts, length=TOKENS, steps=steps) for p in used}
        for (name, kind), peer in variants.items():
            if name in names and kind in ("usual", *used):
                run = partial(peers.plain_sampler, steps=steps) if name == "plain sampler" else peers.greedy
                rivals[f"{name} {kind}"] = partial(run, peer, ids, TOKENS)
        times = in_turn(rivals, rounds)
        flops = batch * linear_flops(config, length + steps * TOKENS, TOKENS * (steps + 1) // 2)
        for precision, name in ((precision, name) for precision in used for name in names):
            own, also = times[precision], times.get(f"{name} {precision}")
            ratios = f"{times[f'{name} usual'] / own:.1f}", f"{also / own:.1f}" if also else ""
            row(
                f"{batch}, {length}, {steps}",
                precision,
                f"{own:.3f}",
                f"{flops / own.median / rate:.0%}",
                name,
                *ratios,
            )
    paths(ours["fp32"], config, rate, rounds)


def paths(lm: pathmlm.PathMLM, config: transformers.PretrainedConfig, rate: float, rounds: int) -> None:
    """Bookkeeping is all of `generate` outside the network's passes."""
    generate = partial(lm.generate, peers.as_text(list(range(100, 130))), length=TOKENS, steps=4)
    marks: list[float] = []
    lm._network.register_forward_pre_hook(lambda *_: marks.append(-clock()))
    lm._network.register_forward_hook(lambda *_: marks.append(clock()))
    inside: dict[int, list[float]] = {1: [], 4: []}

    def run(count: int) -> None:
        marks.clear()
        generate(paths=count)
        inside[count].append(sum(marks))

    times = in_turn({str(count): partial(run, count) for count in inside}, rounds)
    header("Paths", "Passes", "Times one path's time", "Of the matmul rate", "Bookkeeping, %")
    for count, seconds in inside.items():
        own, passes = times[str(count)], generate(paths=count)[0].passes
        flops = linear_flops(config, 32 + passes * TOKENS, TOKENS + (passes - 1) * TOKENS // 2)
        outside = Times(100 * (1 - np.array(seconds[1:]) / own.values))
        row(count, passes, f"{own / times['1']:.1f}", f"{flops / own.median / rate:.0%}", f"{outside:.1f}")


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
        pathmlm.PathMLM(optimize(network)),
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="The folder that holds arc_easy/ and e2e_nlg/.")
    parser.add_argument("--only", default="decoding,scoring,training")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    rate = matmul_rate()
    print(f"{torch.get_num_threads()} threads: {rate / 1e9:.0f} GFLOP/s in a large matrix product")
    with tempfile.TemporaryDirectory() as scratch:
        if "decoding" in options.only:
            decoding(Path(scratch), rate, options.rounds)
        if "scoring" in options.only:
            scoring(options.data_dir, rate, min(3, options.rounds))
        if "training" in options.only:
            training(Path(scratch), options.data_dir, rate, options.rounds)
