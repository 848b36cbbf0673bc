"""A whole-graph capture fails on anything that needs a value on the host, so these also show that no step does."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import pathmlm
from pathmlm import PathMLM
from pathmlm.decoding.search import compiling
from pathmlm.model.packed.skipping import skip_for_targets
from pathmlm.model.projection import Shortlist
from tests.tiny import (
    SOURCES,
    as_copying_model,
    as_pair_model,
    as_suffix_model,
    assert_same_results,
    with_crf_head,
    with_order_head,
    with_recurrent_head,
)


@pytest.fixture
def graphs(monkeypatch):
    """Captures as the real compiler does, and runs what it captured."""
    captured, real = [], partial(torch.compile, backend=lambda graph, _: captured.append(graph) or graph)
    torch.compiler.reset()
    compiling.compiled.cache_clear()
    monkeypatch.setattr(torch, "compile", lambda function, options=None, **flags: real(function, **flags))
    yield captured
    compiling.compiled.cache_clear()


def assert_compiles_to_the_same(network, *calls):
    expected = [call(PathMLM(network)) for call in calls]
    network.compiles = True
    lm = PathMLM(network.optimized())
    for call, plain in zip(calls, expected, strict=True):
        assert_same_results(call(lm), plain)


def test_one_compilation_serves_any_rows_lengths_and_steps(tiny, graphs):
    long = "Rome, Sunday, sun, 30 degrees " * 2
    assert_compiles_to_the_same(
        as_pair_model(tiny("roberta", num_hidden_layers=1)),
        lambda lm: lm.generate(SOURCES, steps=4),
        lambda lm: lm.generate([long], steps=7),
        lambda lm: lm.generate([*SOURCES, *SOURCES[:3], long], steps=2, lengths=5),
    )
    assert len(graphs) == 3  # encoding, filling and re-masking


CASES = [
    ("modernbert", "prefix", {"order": "learned", "paths": 3, "lengths": 2, "top_k": 9, "top_p": 0.9}),
    ("bert", "full", {"order": "random", "paths": 2, "proposals": "windows", "length": 7}),
    *(
        pytest.param("roberta", "prefix", options, marks=pytest.mark.full)
        for options in (
            {"order": "spaced", "samples": 2},
            {"order": "margin"},
            {"order": "entropy", "length": 20},
        )
    ),
]


@pytest.mark.parametrize(("architecture", "attention", "options"), CASES, ids=str)
def test_every_setting_compiles(tiny, graphs, architecture, attention, options):
    network = with_order_head(as_pair_model(tiny(architecture, num_hidden_layers=2), attention))
    assert_compiles_to_the_same(network, lambda lm: lm.generate(SOURCES[:3], steps=4, **options))
    assert graphs


@pytest.mark.full
def test_the_crf_compiles(tiny, graphs):
    network = with_crf_head(as_pair_model(tiny("bert", num_hidden_layers=1)))
    assert_compiles_to_the_same(network, lambda lm: lm.generate(SOURCES[:3], steps=2))
    assert graphs


@pytest.mark.parametrize("head", [lambda network: network, pytest.param(with_recurrent_head, marks=pytest.mark.full)])
def test_spans_and_the_shortlist_compile(tiny, graphs, head):
    network = as_copying_model(tiny("bert", num_hidden_layers=1))
    network.layout = replace(network.layout, shortlist=range(3, 60))
    network.shortlist = Shortlist(network.layout.shortlist, network.backbone)
    assert_compiles_to_the_same(head(network), lambda lm: lm.generate(SOURCES[:3], steps=2))
    assert graphs


def test_blocks_and_infilling_compile(tiny, graphs):
    assert_compiles_to_the_same(
        as_suffix_model(tiny("bert", num_hidden_layers=1)),
        lambda lm: lm.generate(SOURCES, block=4, max_tokens=9, steps=2),
        lambda lm: lm.fill(["Expect [MASK] in [MASK] [MASK].", "[MASK] on [MASK]"], steps=2),
    )
    assert graphs


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"paths": 3, "top_k": 9, "order": "spaced"}], ids=str)
def test_the_real_compiler_gives_the_same_texts(pair_folder, options):
    compiled, plain = (pathmlm.load(pair_folder, device="cpu", compile=compile) for compile in (True, False))
    assert_same_results(compiled.generate(SOURCES, steps=4, **options), plain.generate(SOURCES, steps=4, **options))


def test_targets_that_skip_layers_compile_too(tiny, graphs):
    network = as_pair_model(tiny("roberta", num_hidden_layers=2))
    network.layout = replace(network.layout, skipped_layers=[0])
    skip_for_targets(network.backbone, [0])
    assert_compiles_to_the_same(network, lambda lm: lm.generate(SOURCES, steps=2, length=6))
