import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from pathmlm.model import network as network_module
from pathmlm.model.architectures import checkpoint_activations, layers
from pathmlm.model.batch import Batch
from pathmlm.model.fused import make_lean
from pathmlm.model.io.folder import load_network
from pathmlm.model.network import read_gold
from tests.tiny import PREFIX_ARCHITECTURES, SOURCES, Plain, as_pair_model

TARGETS = ["It will be rainy in Oslo on Monday, at 12 degrees.", "Expect sun.", "Rome will see sun", "wind"]


def examples(layout):
    """Uneven lengths, far past ModernBERT's window of 3 each way, and one source with two targets."""
    sources = layout.sources([*SOURCES[:3], SOURCES[0]])
    targets = [[layout.mask_id if i % 3 == 0 else t for i, t in enumerate(row)] for row in layout.targets(TARGETS)]
    return sources, targets


def everything(logits, rows, columns):
    return {str(token): logits.log_softmax(-1)[:, token] for token in range(0, logits.shape[1], 16)}


def assert_equals_plain(network, cached):
    sources, targets = examples(network.layout)
    batch, plain = Batch.of(sources, targets), Plain(network)
    with torch.no_grad():
        read = network(batch, batch.target.real, everything, cache=network(batch.source).cache if cached else None).read
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        ours = torch.stack(list(read.values()), -1)[row, : len(target)]
        torch.testing.assert_close(ours, plain.logp(source, target)[:, ::16], atol=2e-4, rtol=0)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_prefix_attention_cached_or_not_equals_transformers_with_a_prefix_mask(tiny, architecture, cached):
    assert_equals_plain(as_pair_model(tiny(architecture)), cached)


@pytest.mark.parametrize("architecture", [*PREFIX_ARCHITECTURES, "deberta-v2", "mpnet"])
def test_full_attention_equals_transformers(tiny, architecture):
    assert_equals_plain(load_network(tiny(architecture)), cached=False)


def test_deberta_with_its_newer_head_and_relative_attention(tiny):
    folder = tiny("deberta-v2", legacy=False, relative_attention=True, pos_att_type="p2c|c2p")
    assert_equals_plain(load_network(folder), cached=False)


def test_a_cached_pass_runs_only_target_tokens_and_projects_only_what_is_read(network):
    batch = Batch.of(*examples(network.layout))
    where, cache, seen = batch.target.ids == network.layout.mask_id, network(batch.source).cache, []
    modules = network.backbone.get_input_embeddings(), network.backbone.get_output_embeddings()
    hooks = [module.register_forward_hook(lambda _, __, out: seen.append(out.shape[-2])) for module in modules]
    network(batch, where, read_gold(batch.target.ids), cache=cache)
    for hook in hooks:
        hook.remove()
    assert seen == [batch.target.lengths.sum(), where.sum()]


@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_an_empty_cache_is_filled_by_the_first_pass(tiny, architecture):
    network, cache = as_pair_model(tiny(architecture)), []
    batch = Batch.of(*examples(network.layout))
    with torch.no_grad():
        network(batch, batch.target.real, everything, cache=cache)
        torch.testing.assert_close(cache, network(batch.source).cache, atol=1e-4, rtol=0)


@pytest.mark.parametrize("attention", ["prefix", "full"])
@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_lean_layers_and_repeated_targets_read_what_transformers_reads(tiny, architecture, attention):
    network = as_pair_model(tiny(architecture), attention)
    (sources, targets), plain, seen = examples(network.layout), Plain(network), []
    sources, targets = [*sources, sources[1], sources[2]], [*targets, targets[1], targets[1]]  # one repeats a row
    batch = Batch.of(sources, targets)
    where = batch.target.real & ((batch.target.positions + torch.arange(6)[:, None]) % 3 == 0)
    make_lean(network.backbone)
    with torch.no_grad():
        cache = network(batch.source).cache
        network.backbone.get_input_embeddings().register_forward_hook(lambda _, __, out: seen.append(out.shape[1]))
        ours = torch.stack(list(network(batch, where, everything, cache=cache).read.values()), -1)
    expected = pad_sequence([plain.logp(*pair)[:, ::16] for pair in zip(sources, targets, strict=True)], True)
    torch.testing.assert_close(ours[where], expected[where], atol=2e-4, rtol=0)
    assert seen == [sum(len(targets[i]) + (attention == "full") * len(sources[i]) for i in (0, 1, 2, 3, 5))]


def test_the_last_lean_layer_finishes_only_what_is_read(tiny):
    network, seen = as_pair_model(tiny("roberta")), []
    batch = Batch.of(*examples(network.layout))
    where = batch.target.ids == network.layout.mask_id
    make_lean(network.backbone)
    layers(network.backbone)[-1].widen.register_forward_hook(lambda _, __, out: seen.append(len(out)))
    with torch.no_grad():
        network(batch, where, everything, cache=network(batch.source).cache)
    assert seen == [0, where.sum()]


def test_logits_in_small_chunks_give_the_same(network, monkeypatch):
    monkeypatch.setattr(network_module, "LOGITS_AT_ONCE", 3 * network.backbone.config.vocab_size)
    assert_equals_plain(network, cached=True)


@pytest.mark.parametrize("attention", ["prefix", "full"])
def test_the_length_head_sees_in_training_what_it_sees_in_decoding(tiny, attention):
    network = as_pair_model(tiny("bert"), attention)
    batch = Batch.of(*examples(network.layout))
    training = network(batch, batch.target.real, read_gold(batch.target.ids), predict_length=True)
    torch.testing.assert_close(training.length_logits, network(batch.source, predict_length=True).length_logits)


@pytest.mark.parametrize("architecture", [*PREFIX_ARCHITECTURES, "deberta-v2"])
def test_activation_checkpointing_recomputes_and_gives_the_same_gradients(tiny, architecture):
    def gradients(checkpointed):
        network = as_pair_model(tiny(architecture), "full" if architecture == "deberta-v2" else "prefix").train()
        if checkpointed:
            checkpoint_activations(network.backbone)
        batch, calls = Batch.of(*examples(network.layout)), []
        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda *_: calls.append(1))
        torch.manual_seed(0)
        output = network(batch, batch.target.real, read_gold(batch.target.ids), predict_length=True)
        (output.read["logp"].sum() + output.length_logits.log_softmax(-1)[:, 5].sum()).backward()
        return {name: parameter.grad for name, parameter in network.named_parameters()}, len(calls)

    (plain, plain_calls), (recomputed, more_calls) = gradients(False), gradients(True)
    assert more_calls > plain_calls
    assert all(gradient is not None for gradient in plain.values())
    torch.testing.assert_close(recomputed, plain)
