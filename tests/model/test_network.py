import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from pathmlm.model.architectures import checkpoint_activations, layers
from pathmlm.model.io.folder import load_network
from pathmlm.model.packed.packing import first, first_equal, lengths_of, pad
from pathmlm.model.projection import LabelReader
from pathmlm.model.runtime import memory
from pathmlm.model.runtime.fused import fuse_layers
from tests.tiny import PREFIX_ARCHITECTURES, SOURCES, Plain, as_pair_model, targets_of

TARGETS = ["It will be rainy in Oslo on Monday, at 12 degrees.", "Expect sun.", "Rome will see sun", "wind"]


def examples(layout):
    """Uneven lengths, far past ModernBERT's window of 3 each way, and one source with two targets."""
    sources = layout.sources([*SOURCES[:3], SOURCES[0]])
    targets = [[layout.mask_id if i % 3 == 0 else t for i, t in enumerate(row)] for row in targets_of(layout, TARGETS)]
    return sources, targets


def everything(prediction, cells):
    return {"logp": prediction.logp[:, ::16]}


class Packed:
    """A batch that reads where `read(tokens)` says, and by default everywhere."""

    def __init__(self, network, sources, targets, read=lambda tokens: True, cached=False, bucketed=False):
        self.network, (self.sources, source_index) = network, network.sources(sources, bucketed)
        if cached:
            self.sources.cache = network(self.sources.pack_alone(), record_cache=True).cache
        self.tokens, self.lengths = torch.from_numpy(pad(targets)), lengths_of(targets)
        self.read = torch.from_numpy(first(self.lengths, self.tokens.shape[1])) & read(self.tokens)
        same_as = first_equal(zip(sources, map(tuple, targets), strict=True))
        batch = self.sources.pack(source_index, self.lengths, self.tokens.shape[1], same_as).with_targets(self.tokens)
        self.batch = batch.reading(self.read, self.sources.rounded(self.read.sum()))

    def run(self, reader=everything, **options):
        return self.network(self.batch, reader, self.sources.cache, **options)


@torch.no_grad()
def assert_equals_plain(network, **options):
    (sources, targets), plain = examples(network.layout), Plain(network)
    ours = Packed(network, sources, targets, **options).run().values["logp"]
    expected = pad_sequence([plain.logp(*pair)[:, ::16] for pair in zip(sources, targets, strict=True)], True)
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("bucketed", [False, True])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_prefix_attention_cached_or_not_equals_transformers_with_a_prefix_mask(tiny, architecture, cached, bucketed):
    assert_equals_plain(as_pair_model(tiny(architecture)), cached=cached, bucketed=bucketed)


@pytest.mark.parametrize("architecture", [*PREFIX_ARCHITECTURES, "deberta-v2", "mpnet"])
def test_full_attention_equals_transformers(tiny, architecture):
    assert_equals_plain(load_network(tiny(architecture)))


def test_deberta_with_its_newer_head_and_relative_attention(tiny):
    folder = tiny("deberta-v2", legacy=False, relative_attention=True, pos_att_type="p2c|c2p")
    assert_equals_plain(load_network(folder))


def test_a_cached_pass_runs_only_target_tokens_and_projects_only_what_is_read(network):
    packed, seen = Packed(network, *examples(network.layout), lambda t: t == network.layout.mask_id, cached=True), []
    modules = network.backbone.get_input_embeddings(), network.backbone.get_output_embeddings()
    hooks = [module.register_forward_hook(lambda _, __, out: seen.append(out.shape[-2])) for module in modules]
    packed.run()
    for hook in hooks:
        hook.remove()
    assert seen == [packed.lengths.sum(), packed.read.sum()]


@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_a_pass_with_targets_records_the_cache_that_the_sources_alone_give(tiny, architecture):
    network = as_pair_model(tiny(architecture))
    with torch.no_grad():
        joined, alone = (Packed(network, *examples(network.layout), cached=cached) for cached in (False, True))
        torch.testing.assert_close(joined.run(record_cache=True).cache, alone.sources.cache, atol=1e-4, rtol=0)


@pytest.mark.parametrize("attention", ["prefix", "full"])
@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_fused_layers_and_repeated_targets_read_what_transformers_reads(tiny, architecture, attention):
    network = as_pair_model(tiny(architecture), attention)
    (sources, targets), plain, seen = examples(network.layout), Plain(network), []
    sources, targets = [*sources, sources[1], sources[2]], [*targets, targets[1], targets[1]]  # one repeats a row

    def staggered(tokens):
        return (torch.arange(tokens.shape[1]) + torch.arange(6)[:, None]) % 3 == 0

    fuse_layers(network.backbone)
    with torch.no_grad():
        packed = Packed(network, sources, targets, staggered, cached=attention == "prefix")
        network.backbone.get_input_embeddings().register_forward_hook(lambda _, __, out: seen.append(out.shape[1]))
        ours = packed.run().values["logp"]
    expected = pad_sequence([plain.logp(*pair)[:, ::16] for pair in zip(sources, targets, strict=True)], True)
    torch.testing.assert_close(ours[packed.read], expected[packed.read], atol=2e-4, rtol=0)
    assert seen == [sum(len(targets[i]) + (attention == "full") * len(sources[i]) for i in (0, 1, 2, 3, 5))]


def test_the_last_fused_layer_finishes_only_what_is_read(tiny):
    network, seen = as_pair_model(tiny("roberta")), []
    fuse_layers(network.backbone)
    layers(network.backbone)[-1].up.register_forward_hook(lambda _, __, out: seen.append(len(out)))
    with torch.no_grad():
        packed = Packed(network, *examples(network.layout), lambda t: t == network.layout.mask_id, cached=True)
        packed.run()
    assert seen == [0, packed.read.sum()]


def test_logits_in_small_chunks_give_the_same(network, monkeypatch):
    monkeypatch.setattr(memory, "logits_at_once", lambda device: 3 * network.backbone.config.vocab_size)
    assert_equals_plain(network, cached=True)


@pytest.mark.parametrize("attention", ["prefix", "full"])
def test_the_length_head_reads_the_mean_state_of_the_source_alone(tiny, attention):
    network = as_pair_model(tiny("bert"), attention)
    packed, plain = Packed(network, *examples(network.layout)), Plain(network).model.base_model
    means = torch.stack([plain(torch.tensor([ids]))[0][0].mean(0) for ids in examples(network.layout)[0][:3]])
    head, found = network.heads["length"], [network(packed.sources.pack_alone(), predict_length=True)]
    found += [packed.run(predict_length=True)] if attention == "prefix" else []  # as in training
    for output in found:
        torch.testing.assert_close(output.length_logits[:3], means @ head.weight.T + head.bias, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", [*PREFIX_ARCHITECTURES, "deberta-v2"])
def test_activation_checkpointing_recomputes_and_gives_the_same_gradients(tiny, architecture):
    def gradients(checkpointed):
        network = as_pair_model(tiny(architecture), "full" if architecture == "deberta-v2" else "prefix").train()
        if checkpointed:
            checkpoint_activations(network.backbone)
        packed, calls = Packed(network, *examples(network.layout)), []
        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda *_: calls.append(1))
        torch.manual_seed(0)
        logp = packed.run(LabelReader(packed.tokens)).values["logp"]
        lengths = network(packed.sources.pack_alone(), predict_length=True).length_logits
        (logp.sum() + lengths.log_softmax(-1)[:, 5].sum()).backward()
        return {name: parameter.grad for name, parameter in network.named_parameters()}, len(calls)

    (plain, plain_calls), (recomputed, more_calls) = gradients(False), gradients(True)
    assert more_calls > plain_calls
    assert all(gradient is not None for gradient in plain.values())
    torch.testing.assert_close(recomputed, plain)
