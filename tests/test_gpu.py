"""Each test compares what a GPU computes with what the CPU does.

The first in each pair of cases puts the CPU in the GPU's place, so that the comparisons run everywhere.
"""

import pytest
import torch

import pathmlm
from pathmlm.scoring.scorers import SCORERS
from tests.released.commit_9337260 import record
from tests.tiny import assert_same_results
from tests.training.runs import Runs

gpu, full = pytest.mark.gpu, pytest.mark.full
DEVICES = ["cpu", pytest.param("cuda", marks=gpu)]
PAIRS, TEXT = (record.HERE / "stored" / name for name in ("paths", "text"))


def both(model, device, **options):
    return pathmlm.load(model, device=device, **{"precision": "fp32"} | options), pathmlm.load(model, device="cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_every_order_method_and_scorer(device):
    ours, cpu = both(PAIRS, device)
    for settings in record.GENERATE:
        assert_same_results(*(lm.generate(record.SOURCES, **settings) for lm in (ours, cpu)), 1e-3)
    for scorer in SCORERS:
        found, expected = (lm.score(record.SOURCES[0], record.OPTIONS, scorer=scorer) for lm in (ours, cpu))
        assert found == pytest.approx(expected, abs=1e-2)
    ours, cpu = both(TEXT, device)
    for settings in record.CONTINUE:
        assert_same_results(*(lm.generate("expect rain", **settings) for lm in (ours, cpu)), 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_scores_stay_near(device):
    found, expected = (lm.score(record.SOURCES[0], record.OPTIONS) for lm in both(PAIRS, device, precision="bf16"))
    assert found != expected and found == pytest.approx(expected, rel=0.1, abs=0.3)


@gpu
def test_cuda_graphs():
    ours, cpu = both(PAIRS, "cuda", compile=True)
    for sources in (record.SOURCES, record.SOURCES[::-1], record.SOURCES[:1]) * 2:  # warm-up, recording and replay
        assert_same_results(*(lm.generate(sources, steps=4, paths=2, order="margin") for lm in (ours, cpu)), 1e-3)


@gpu
def test_a_search_queues_without_waiting():
    ours, cpu = both(PAIRS, "cuda")
    settings = {"steps": 4, "paths": 3, "length": 12, "top_k": 5}
    torch.cuda.set_sync_debug_mode("error")  # which lets our one wait for an event pass
    try:
        found = ours.generate(record.SOURCES, **settings)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_results(found, cpu.generate(record.SOURCES, **settings), 1e-3)


@pytest.fixture
def runs(tmp_path, tiny, cli):
    return Runs(tmp_path, tiny("bert", spread=0.05, dropout=0.0), cli)


def error_of_the_update(runs, name, reference, start):
    """How far a run's change to the weights is from the reference's, as a share of that. 1 if it changed nothing."""
    before = torch.load(start, weights_only=True)["state_dict"]
    found, expected = (torch.load(runs.checkpoints(n)[-1], weights_only=True)["state_dict"] for n in (name, reference))
    flat = [torch.cat([weights[key].flatten() for key in before]) for weights in (before, found, expected)]
    return float((flat[1] - flat[2]).norm() / (flat[2] - flat[0]).norm())


STRATEGIES = ["ddp", "fsdp", *(f"deepspeed_stage_{s}" for s in ("1", "1_offload", "2", "2_offload", "3", "3_offload"))]
TOLERANCE = {"32-true": 0.02, "bf16-mixed": 0.2, "16-mixed": 0.2}
TRAINING = [
    ("cpu", "auto", "bf16-mixed", "finetune"),
    *(pytest.param("gpu", "auto", precision, "finetune", marks=gpu) for precision in TOLERANCE),
    pytest.param("gpu", "auto", "32-true", "path", marks=gpu),
    *(pytest.param("gpu", s, p, "finetune", marks=[gpu, full]) for s in STRATEGIES for p in TOLERANCE),
]


@pytest.mark.parametrize(("accelerator", "strategy", "precision", "stage"), TRAINING)
def test_training_resumes_and_changes_the_weights_as_on_the_cpu(runs, accelerator, strategy, precision, stage):
    flags = "--checkpoint.keep", 9, "--data.micro_batch_size", 2, "--evaluation.sources", 2
    flags += (*runs.path_stage(), "--path.reward", "chrf", "--path.teacher.sources", 0) if stage == "path" else ()
    runs.train("cpu", *flags)
    start = runs.checkpoints("cpu")[0]
    flags += "--resume", start, "--trainer.accelerator", accelerator, "--trainer.precision", precision
    if strategy == "auto":
        runs.train("other", *flags, "--trainer.devices", 1)
    else:
        runs.finish("other", *flags, strategy=strategy, ranks=min(2, torch.cuda.device_count()))
    assert error_of_the_update(runs, "other", "cpu", start) < TOLERANCE[precision]
    for name in ("train/loss", "validation/masked_loss"):
        assert runs.metrics("other")[8, name] == pytest.approx(runs.metrics("cpu")[8, name], rel=0.02)
