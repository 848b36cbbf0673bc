from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import pathmlm
from pathmlm.api import PathMLM
from pathmlm.model.architectures import layers
from pathmlm.model.io.folder import fingerprint, load_network, save_network
from pathmlm.model.packed.skipping import layers_to_skip
from tests.model.test_network import Packed, examples
from tests.tiny import SOURCES, Plain, as_copying_model, as_pair_model, assert_same_results, with_recurrent_head


def skipping(network, folder, skipped):
    """The network as it opens once its manifest says that targets skip these layers."""
    network.layout = replace(network.layout, skipped_layers=skipped)
    save_network(network, folder)
    return load_network(str(folder))


def plain_logp(plain, skipped, source, target):
    """transformers runs every layer on all tokens, and the target's states are put back after the skipped ones."""

    def put_back(layer, inputs, output):
        return torch.cat([output[:, : len(source)], inputs[0][:, len(source) :]], dim=1)

    hooks = [layers(plain.model)[number].register_forward_hook(put_back) for number in skipped]
    logp = plain.logp(source, target)
    for hook in hooks:
        hook.remove()
    return logp[:, ::16]


def test_the_kept_layers_are_spread_from_the_first_to_the_last():
    assert [layers_to_skip(6, kept) for kept in (1, 2, 3, 6)] == [[0, 1, 2, 3, 4], [1, 2, 3, 4], [1, 3, 4], []]
    assert all(len(layers_to_skip(24, kept)) == 24 - kept for kept in range(1, 25))


@torch.no_grad()
@pytest.mark.parametrize("skipped", [[1], [0, 1]])
@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(("cached", "bucketed"), [(False, False), (False, True), (True, False), (True, True)])
def test_skipping_equals_transformers_with_the_targets_put_back(tiny, tmp_path, skipped, optimized, cached, bucketed):
    whole = as_pair_model(tiny("roberta"))
    plain, (sources, targets) = Plain(whole), examples(whole.layout)
    network = skipping(whole, tmp_path / "model", skipped)
    packed = Packed(network.optimized() if optimized else network, sources, targets, cached=cached, bucketed=bucketed)
    expected = pad_sequence([plain_logp(plain, skipped, *pair) for pair in zip(sources, targets, strict=True)], True)
    torch.testing.assert_close(packed.run().values["logp"], expected, atol=2e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("cached", [False, True])
def test_a_skipped_layer_runs_on_the_sources_alone(tiny, tmp_path, cached):
    network, seen = skipping(as_pair_model(tiny("bert")), tmp_path / "model", [1]), []
    layers(network.backbone)[1].intermediate.register_forward_hook(lambda _, __, out: seen.append(out.shape[1]))
    packed = Packed(network, *examples(network.layout), cached=cached)
    packed.run()
    assert seen == [packed.sources.lengths.sum()]


@pytest.mark.parametrize("settings", [{"steps": 3, "paths": 2}, {"steps": 3, "length": 6}])
def test_a_batch_decodes_as_its_rows_do_alone(tiny, tmp_path, settings):
    network = skipping(with_recurrent_head(as_copying_model(tiny("roberta"))), tmp_path / "model", [1])
    alone = [PathMLM(network).generate(source, **settings)[0] for source in SOURCES]
    assert_same_results(pathmlm.load(tmp_path / "model", device="cpu").generate(SOURCES, **settings), alone, 1e-3)


def test_questions_pass_through_all_layers_and_the_fingerprint_tells_the_models_apart(tiny, tmp_path):
    whole, network = as_pair_model(tiny("bert")), skipping(as_pair_model(tiny("bert")), tmp_path / "model", [1])
    asked = "Where is it sunny?", ["Oslo", "Rome"]
    ours, expected = (PathMLM(one).score(*asked, scorer="choice") for one in (network, whole))
    assert ours == expected and fingerprint(network) != fingerprint(whole)


@torch.no_grad()
def test_a_copy_skips_with_its_own_weights(tiny, tmp_path):
    network = skipping(as_pair_model(tiny("bert")), tmp_path / "model", [1])
    copy, rows = deepcopy(network), examples(network.layout)
    expected = Packed(network, *rows).run().values["logp"]
    layers(network.backbone)[1].output.dense.weight.zero_()
    assert Packed(copy, *rows).run().values["logp"].equal(expected)
