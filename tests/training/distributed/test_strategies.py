"""Every strategy, on two real ranks, gives what one process gives."""

import json
import re

import pytest
import torch

from pathmlm.model.io.folder import load_network
from tests.tiny import ROWS, write_rows

full = pytest.mark.full
SHARDED = ["deepspeed_stage_3", "fsdp"]
COMMON = ["ddp", "deepspeed_stage_2", *SHARDED]
RARE = [f"deepspeed_stage_{stage}" for stage in ("1", "1_offload", "2_offload", "3_offload")]


def some(common, rare):
    return [*common, *(pytest.param(*(c if isinstance(c, tuple) else [c]), marks=full) for c in rare)]


@pytest.fixture(autouse=True)
def no_dropout(runs, tiny):
    runs.model = tiny("bert", spread=0.05, dropout=0.0, num_hidden_layers=2)


@pytest.mark.oldest
@pytest.mark.parametrize("strategy", some([*COMMON, RARE[3]], RARE[:3]))
def test_two_ranks_with_accumulation_equal_one_process(runs, strategy):
    runs.train("one")
    log = runs.finish("two", "--data.micro_batch_size", 2, strategy=strategy)
    runs.assert_close("two", "one")
    assert "2 devices × 2 passes × 2" in log and "warn" not in log.lower()


@pytest.mark.parametrize("strategy", some(SHARDED, ["ddp", "deepspeed_stage_2", *RARE]))
def test_the_path_stage_equals_one_process_though_ranks_differ_in_rollouts_and_validation(runs, tiny, strategy):
    """Three pairs among four micro-batches, ties on some ranks only, and three validation sources."""
    runs.model = tiny("bert", dropout=0.0, num_hidden_layers=2)
    flags = *runs.path_stage(), "--path.likelihood", "path", "--path.reward", "chrf", "--path.pair_every", 3
    flags += "--trainer.max_steps", 4, "--optimizer.learning_rate", "1e-4", "--optimizer.head_learning_rate", "1e-4"
    runs.finish("two", *flags, "--data.micro_batch_size", 2, strategy=strategy)
    runs.train("one", *flags)
    runs.assert_close("two", "one")
    assert {(4, "validation/bleu"), (4, "train/preference_margin")} <= runs.metrics("two").keys()


@pytest.mark.parametrize("strategy", some(COMMON[1:], ["ddp", *RARE]))
def test_a_run_moves_between_two_ranks_and_one_with_its_optimiser(runs, strategy):
    keep = "--checkpoint.keep", 9
    runs.train("one", *keep)
    runs.finish("two", *keep, "--resume", runs.checkpoints("one")[0], strategy=strategy)
    runs.train("back", "--resume", runs.checkpoints("two")[0])
    runs.assert_close("two", "one", steps=range(3, 9))
    runs.assert_close("back", "one", steps=range(5, 9))


@pytest.mark.parametrize(
    ("strategy", "ranks"), some([("deepspeed_stage_3", 3)], [(s, 3) for s in COMMON if s[-1] != "3"])
)
def test_fewer_rows_than_ranks_and_sizes_that_the_ranks_do_not_divide(runs, tmp_path, strategy, ranks):
    runs.data = runs.validation = write_rows(tmp_path / "one.jsonl", [{"source": "Oslo", "target": "rain in Oslo"}])
    flags = "--data.global_batch_size", 6, "--trainer.max_steps", 4
    runs.train("one", *flags)
    runs.finish("three", *flags, "--resume", runs.checkpoints("one")[0], strategy=strategy, ranks=ranks)
    runs.assert_close("three", "one", steps=range(3, 5))


MIXED = [(strategy, precision) for strategy in COMMON for precision in ("16-mixed", "bf16-mixed")]


@pytest.mark.parametrize(("strategy", "precision"), some([MIXED[2], MIXED[7]], [*MIXED[:2], *MIXED[3:7]]))
def test_mixed_precision_stays_near_fp32_and_resumes_exactly(runs, strategy, precision):
    flags = "--trainer.precision", precision, "--model.activation_checkpointing", "true"
    runs.train("fp32")
    runs.finish("mixed", *flags, strategy=strategy)
    mixed, fp32 = runs.metrics("mixed"), runs.metrics("fp32")
    for name in ("train/loss", "train/gradient_norm"):
        assert mixed[8, name] == pytest.approx(fp32[8, name], rel=0.02) and mixed[8, name] != fp32[8, name]
    runs.finish("resumed", *flags, "--resume", runs.checkpoints("mixed")[0], strategy=strategy)
    torch.testing.assert_close(runs.weights("resumed"), runs.weights("mixed"), rtol=0, atol=0)


@pytest.mark.parametrize("strategy", some(["deepspeed_stage_3"], ["ddp", "deepspeed_stage_2", "fsdp"]))
def test_an_fp16_overflow_skips_the_step_and_halves_the_scale(runs, strategy):
    flags = "--trainer.precision", "16-mixed", "--trainer.max_steps", 4
    runs.train("start", *flags)
    start = torch.load(runs.checkpoints("start")[0], weights_only=True)
    torch.save(start | {"loss_scale": (2.0**40, 5)}, runs.folder / "high.ckpt")
    runs.finish("run", *flags, "--resume", runs.folder / "high.ckpt", strategy=strategy)
    end = torch.load(runs.checkpoints("run")[-1], weights_only=True)
    assert end["loss_scale"] == (2.0**38, 0)
    torch.testing.assert_close(end["state_dict"], start["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize("strategy", some(["fsdp"], COMMON[:3]))
@pytest.mark.parametrize(("setting", "value"), some([("--model.lora_rank", 2)], [("--model.freeze_layers", 1)]))
def test_training_a_part_is_the_same_when_sharded(runs, setting, value, strategy):
    runs.train("one", setting, value)
    runs.finish("two", setting, value, strategy=strategy)
    runs.assert_close("two", "one")


@full
@pytest.mark.parametrize("target_layers", [1, 2])
@pytest.mark.parametrize("strategy", COMMON)
def test_compiled_layers_give_the_same_run(runs, strategy, target_layers):
    flags = "--model.target_layers", target_layers
    runs.train("eager", *flags)
    runs.finish("compiled", *flags, "--model.compile", "true", strategy=strategy)
    runs.assert_close("compiled", "eager")


OTHERS = [(a, s) for a in ("roberta", "modernbert", "albert", "distilbert", "deberta-v2") for s in SHARDED]


@pytest.mark.parametrize(("architecture", "strategy"), some(OTHERS[:1], OTHERS[1:]))
def test_other_architectures_shard_and_export_with_tied_weights_and_heads(runs, tiny, cli, architecture, strategy):
    runs.model, flags = (
        tiny(architecture, spread=0.05, num_hidden_layers=2),
        ("--model.dropout", 0, "--trainer.max_steps", 4),
    )
    runs.train("one", *flags)
    runs.finish("two", *flags, strategy=strategy)
    runs.assert_close("two", "one")
    cli("export", runs.checkpoints("two")[-1], runs.folder / "exported")
    backbone = load_network(str(runs.folder / "exported")).backbone
    assert backbone.get_output_embeddings().weight is backbone.get_input_embeddings().weight
    assert json.loads((runs.folder / "exported/pathmlm.json").read_text())["heads"] == ["length"]


@pytest.mark.parametrize("strategy", some(["deepspeed_stage_3"], ["ddp", "fsdp"]))
def test_packed_text_and_its_path_stage_are_the_same_on_two_ranks(runs, tmp_path, strategy):
    rows = [{"text": " ".join(row["references"][: 1 + i % 4])} for i, row in enumerate(ROWS[:12])]
    runs.data = runs.validation = write_rows(tmp_path / "text.jsonl", rows)
    flags = "--objective.name", "prefix_suffix", "--data.max_length", 40, "--trainer.max_steps", 3
    for stage, extra in (("", ()), ("path", ("--stage", "path", "--path.reward", "chrf", "--path.pair_every", 4))):
        runs.finish(f"two{stage}", *flags, *extra, "--data.micro_batch_size", 2, strategy=strategy)
        runs.model = runs.train(f"one{stage}", *flags, *extra)
        runs.assert_close(f"two{stage}", f"one{stage}")


@pytest.mark.parametrize("strategy", some(["deepspeed_stage_2", "fsdp"], ["ddp", "deepspeed_stage_3"]))
def test_gradients_are_exchanged_once_a_step_unless_asked_otherwise(runs, strategy):
    def exchanged(name, micro_size, *flags):
        flags += "--data.micro_batch_size", micro_size, "--trainer.max_steps", 3
        log = runs.finish(name, *flags, "--trainer.callbacks+=tests.training.ranks.ReducedNumbers", strategy=strategy)
        return int(re.search(r"reduced (\d+)", log)[1])

    whole = exchanged("whole", 4)
    assert exchanged("parts", 1) == pytest.approx(whole, rel=0.01) and whole > 20_000
    if strategy != "ddp":
        assert exchanged("each", 1, "--trainer.reduce_every_micro_batch", "true") == pytest.approx(4 * whole, rel=0.01)
        runs.assert_close("each", "parts")


@pytest.mark.parametrize("architecture", some(["longformer"], ["big_bird", "esm"]))
def test_weights_that_get_no_gradient_and_dropout_that_is_no_module(runs, tiny, architecture):
    runs.model = tiny(architecture, spread=0.2, num_hidden_layers=1)
    flags = "--model.dropout", 0, "--trainer.max_steps", 3
    runs.train("one", *flags)
    assert "weights that the loss does not reach" in runs.finish("two", *flags)
    runs.assert_close("two", "one")


@pytest.mark.parametrize("strategy", some(["deepspeed_stage_3"], ["fsdp"]))
def test_a_sanity_validation_may_decode_and_changes_nothing(runs, strategy):
    flags = "--evaluation.sources", 2, "--trainer.max_steps", 3
    runs.train("one", *flags)
    runs.finish("two", *flags, "--trainer.num_sanity_val_steps", 2, strategy=strategy)
    runs.assert_close("two", "one")
