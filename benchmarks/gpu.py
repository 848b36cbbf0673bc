"""The GPU tests, then decoding and training speed beside the peers, as tables for docs/speed.md.

make bench-gpu                     needs no network or data, and ends within 8 minutes
python benchmarks/gpu.py --tiny    the same steps with tiny models on a CPU, uncompiled; its figures mean nothing

Compiling takes most of the time. So each system has a process of its own, and all warm up while the tests run. They
are timed afterwards, one at a time and in turn.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from common import peers
from common.tables import header, row
from common.timing import Times, clock

import pathmlm
from pathmlm.inference.loading import DTYPES, default_precision

SOURCE, TOKENS, STEPS = 32, 32, 4
OURS, UNCOMPILED = "pathmlm", "pathmlm, not compiled"
FITTED = {"fit's student, 1 step": 1, "fit's student, 4 paths": 4}
"""Six layers, with slots that copy, by their number of paths. They write as many tokens in three quarters the slots."""
SYSTEMS = (OURS, UNCOMPILED, *FITTED, "t5-small", "GPT-2", "BART-base", "plain sampler")
GOALS = {(1, "GPT-2"): 6, (256, "GPT-2"): 3}
READY_WITHIN = 330
"""Seconds for the tests and the warm-up. What has not finished by then is reported so, and the rest is timed."""


class Size(NamedTuple):
    device: str
    batches: tuple[int, ...]
    rounds: int
    training_batch: int
    stride: int
    roberta: dict[str, int]
    gpt2: dict[str, int]
    bart: dict[str, int]
    t5: dict[str, int]


FULL = Size("cuda", (1, 32, 256), 5, 128, 10, {}, {}, {}, {})
TINY_BART = {name: 16 if "dim" in name or name == "d_model" else 1 for name in peers.BART_BASE} | {"vocab_size": 200}
TINY_ROBERTA = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
TINY_GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 1, "vocab_size": 200, "bos_token_id": 0, "eos_token_id": 2}
TINY_T5 = {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 1, "vocab_size": 200}
TINY = Size("cpu", (1, 3), 2, 4, 2, TINY_ROBERTA | {"vocab_size": 200}, TINY_GPT2, TINY_BART, TINY_T5)

_work: dict[int, Callable[[], object]] = {}  # in a system's process, its call for each batch size


def warm_up(system: str, model: Path, size: Size) -> None:
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    dtype = DTYPES[default_precision(torch.device(size.device))]
    if is_ours := system in (OURS, UNCOMPILED, *FITTED):
        lm = pathmlm.load(
            model.with_name("fitted") if system in FITTED else model, device=size.device, compile=system == OURS
        )
        search = {"length": TOKENS, "steps": STEPS}
        search |= {"length": TOKENS * 3 // 4, "steps": 1, "paths": FITTED[system]} if system in FITTED else {}
    else:
        build = {"GPT-2": partial(peers.gpt2, **size.gpt2), "BART-base": partial(peers.bart, **size.bart)}
        build["t5-small"] = partial(peers.t5, **size.t5)
        peer = build.get(system, partial(transformers.AutoModelForMaskedLM.from_pretrained, model))()
        run = partial(peers.greedy, static=True) if system in build else partial(peers.plain_sampler, steps=STEPS)
        peer.to(size.device, dtype)
    for batch in size.batches:
        ids = torch.randint(5, 200, (batch, SOURCE), generator=torch.Generator().manual_seed(batch))
        if is_ours:
            texts = [peers.as_text(source[2:]) for source in ids.tolist()]  # two are special tokens
            _work[batch] = partial(lm.generate, texts, **search)
        else:
            _work[batch] = partial(run, peer, ids.to(size.device), TOKENS)
        _work[batch]()


def seconds(batch: int, calls: int) -> float:
    """Of the last of some calls."""
    for _ in range(calls):
        start = clock()
        _work[batch]()
    return clock() - start


def run_tests(deadline: float) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not full", "tests/test_gpu.py"]
    try:
        return subprocess.run(command, cwd=Path(__file__).parent.parent, timeout=deadline - time.time()).returncode == 0
    except subprocess.TimeoutExpired:
        print("The GPU tests did not finish in time.")
        return False


def decoding(pools: dict[str, Pool], size: Size) -> None:
    header("Batch", "pathmlm, ms", "Against", "Its ms", "Times as fast", "Goal")
    for batch in size.batches:
        for pool in pools.values():  # a static cache is made anew for this size, and its CUDA graph recorded
            pool.apply(seconds, (batch, 3))
        rounds = [[pool.apply(seconds, (batch, 1)) for pool in pools.values()] for _ in range(size.rounds)]
        times = dict(zip(pools, map(Times, 1000 * np.array(rounds).T), strict=True))
        for name in list(times)[1:]:
            ratio = times[name] / times[OURS]
            row(batch, f"{times[OURS]:.1f}", name, f"{times[name]:.1f}", f"{ratio:.1f}", GOALS.get((batch, name), ""))


def training(folder: Path, model: Path, size: Size) -> None:
    """Sources of 32 to 256 tokens and targets of 16 to 64."""
    from common.trainer import race  # Lightning is of no use to the other processes

    rng, file = np.random.default_rng(0), folder / "rows.jsonl"
    with file.open("w") as rows:
        for _ in range(4 * size.training_batch):
            source, target = (rng.integers(5, 200, rng.integers(*ends)).tolist() for ends in ((30, 255), (15, 64)))
            print(json.dumps({"source": peers.as_text(source), "target": peers.as_text(target)}), file=rows)
    found = race(folder, model, file, size.device, size.training_batch, size.rounds, size.stride)
    header("Batch", "Examples per second", "TFLOP/s", "Times as fast as Trainer", "Goal")
    rates = Times(size.training_batch / found.ours.values), Times(found.flops / found.ours.values / 1e12)
    row(size.training_batch, *(f"{rate:.0f}" for rate in rates), f"{found.theirs / found.ours:.1f}", 2)


def main(size: Size) -> bool:
    """Whether the tests passed and every system was timed."""
    deadline, context = time.time() + READY_WITHIN, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        config = transformers.RobertaConfig(**peers.ROBERTA_BASE | size.roberta)
        model = peers.save_pair_model(Path(scratch, "roberta"), config)
        config.num_hidden_layers = min(6, config.num_hidden_layers)
        peers.save_pair_model(Path(scratch, "fitted"), config, copies=True)
        with ExitStack() as stack:
            pools = {name: stack.enter_context(context.Pool(1)) for name in SYSTEMS}
            warming = {name: pool.apply_async(warm_up, (name, model, size)) for name, pool in pools.items()}
            passed = run_tests(deadline)
            for name, result in warming.items():
                try:
                    result.get(max(0, deadline - time.time()))
                except Exception as error:  # the others are still worth timing
                    print(f"{name} is left out: {error!r}")
                    pools.pop(name).terminate()
            device = torch.cuda.get_device_name() if size.device == "cuda" else "CPU"
            print(f"\n{device}, torch {torch.__version__}: {TOKENS} tokens after {SOURCE}, ours in {STEPS} steps.")
            if OURS in pools:
                decoding(pools, size)
        training(Path(scratch), model, size)
    return passed and len(pools) == len(SYSTEMS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    tiny = parser.parse_args().tiny
    # One GPU, since Trainer would take them all.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    os.environ |= {"TORCHDYNAMO_DISABLE": "1", "CUDA_VISIBLE_DEVICES": ""} if tiny else {"CUDA_VISIBLE_DEVICES": first}
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not tiny and not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU. --tiny goes through its steps on a CPU.")
    transformers.logging.set_verbosity_error()
    sys.exit(not main(TINY if tiny else FULL))
