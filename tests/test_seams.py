"""A head, a codec and a projection from outside the package, with no patch to it."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

import pathmlm
from pathmlm.model.io.folder import save_network
from pathmlm.model.projection import OutputProjection
from pathmlm.text.codec import TokenCodec
from pathmlm.text.layout import CODECS
from tests.tiny import SOURCES, as_pair_model, assert_same_results, with_crf_head, write_rows
from tests.training.runs import Runs


class Echo(pathmlm.Head):
    """Adds logits from the mean of the source's states, and has a loss of its own."""

    needs, loss_names = ("source",), ("echo_size",)

    def __init__(self, sizes):
        super().__init__(sizes)
        self.linear = torch.nn.Linear(sizes.hidden, sizes.vocabulary)

    def token_logits(self, hidden, rows, source):
        return self.linear(source.mean()[rows])

    def losses(self, features, objective):
        return {"echo_size": pathmlm.Loss(self.linear(features.source.mean()).square().mean(1).sum(), weight=0.01)}


class Backwards(TokenCodec):
    def encode(self, texts, sources):
        return [(*slots[-2::-1], slots[-1]) for slots in super().encode(texts, sources)]

    def decode(self, slots, source):
        return super().decode(slots[::-1], source)


class Shuffled(OutputProjection):
    def logits(self, backbone, hidden):
        return super().logits(backbone, hidden)[:, self.ids]


ECHO = "--objective.heads", f"[{__name__}.Echo]"
PAIRS = [{"source": "oslo", "target": "rain"}, {"source": "rome", "target": "sunny"}]


@pytest.fixture
def runs(tmp_path, tiny, cli):
    return Runs(tmp_path, tiny("bert", spread=0.2, dropout=0.0, num_hidden_layers=1), cli)


@pytest.mark.parametrize("attention", ["prefix", "full"])
def test_a_head_is_trained_stored_loaded_and_decodes(runs, attention):
    """The masked LM is frozen, so the head alone can have learnt the targets."""
    runs.data = runs.validation = write_rows(runs.folder / "pairs.jsonl", PAIRS)
    flags = "--optimizer.learning_rate", 0, "--optimizer.head_learning_rate", 0.1, "--objective.length_smoothing", 0
    flags += "--trainer.max_steps", 40, "--trainer.val_check_interval", 40, "--checkpoint.every_steps", 40
    model = runs.train("run", *ECHO, *flags, "--model.attention", attention, "--checkpoint.best", "echo_size")
    logged = {name: runs.metrics("run")[40, f"train/{name}"] for name in ("masked_loss", "length_loss", "echo_size")}
    total = logged["masked_loss"] + 0.1 * logged["length_loss"] + 0.01 * logged["echo_size"]
    assert runs.metrics("run")[40, "train/loss"] == pytest.approx(total, rel=1e-4)
    for stored in (model, runs.checkpoints("run")[-1]):
        results = pathmlm.load(stored).generate(["oslo", "rome"], steps=2, paths=2)
        assert [result.text.split()[0] for result in results] == ["rain", "sunny"]


@pytest.mark.parametrize("strategy", ["fsdp", pytest.param("deepspeed_stage_3", marks=pytest.mark.full)])
def test_a_head_is_sharded_with_the_rest(runs, strategy):
    flags = *ECHO, "--trainer.max_steps", 2
    runs.train("one", *flags)
    runs.finish("two", *flags, strategy=strategy)
    runs.assert_close("two", "one")


def test_opening_a_model_imports_no_module_that_it_names(pair_folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    manifest = shutil.copytree(pair_folder, tmp_path / "model") / "pathmlm.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"heads": ["stranger:Head"]}))
    with pytest.raises(pathmlm.InputError, match="PATHMLM_HEADS=stranger"):
        pathmlm.load(manifest.parent)


def test_a_codec_decides_what_slots_write(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(CODECS, "backwards", Backwards)
    network = as_pair_model(tiny("bert"))
    words = [index for token, index in network.layout.tokenizer.get_vocab().items() if token.isalpha()]
    network.backbone.get_output_embeddings().bias.data[words] = 30
    forwards = pathmlm.PathMLM(network).generate(SOURCES)
    network.layout = replace(network.layout, codec_name="backwards")
    save_network(network, tmp_path / "model")
    backwards = pathmlm.load(tmp_path / "model").generate(SOURCES)
    assert [one.text.split() for one in backwards] == [one.text.split()[::-1] for one in forwards]


def test_no_column_is_taken_for_a_token_id(tiny):
    def results(lm):
        searches = {"paths": 2}, {"crf": False}, {"include": "rain", "exclude": "oslo"}
        return [one for own in searches for one in lm.generate(SOURCES, steps=3, **own)], lm.score("Oslo", " rain in")

    network = with_crf_head(as_pair_model(tiny("bert")))
    (expected, scores), size = results(pathmlm.PathMLM(network)), network.backbone.config.vocab_size
    network = with_crf_head(as_pair_model(tiny("bert")))
    network.projection = Shuffled(torch.randperm(size).tolist(), size)
    found = results(pathmlm.PathMLM(network))
    assert_same_results(found[0], expected)
    assert found[1] == pytest.approx(scores, abs=1e-4)
