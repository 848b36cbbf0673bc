"""A whole-graph capture fails on anything that needs a value on the host, so these also show that no step does."""

from functools import cache

import pytest
import torch

import pathmlm
from pathmlm import PathMLM
from pathmlm.decoding import fixed
from tests.tiny import SOURCES, as_pair_model, with_order_head


@pytest.fixture
def graphs(monkeypatch):
    """Captures as the real compiler does, and runs what it captured."""
    captured = []
    torch.compiler.reset()
    step = torch.compile(
        fixed.FixedSearch.step, fullgraph=True, dynamic=False, backend=lambda graph, _: captured.append(graph) or graph
    )
    monkeypatch.setattr(fixed, "compiled_step", cache(lambda device: step))
    return captured


def assert_same(found, expected):
    assert [(r.text, r.path, r.passes) for r in found] == [(r.text, r.path, r.passes) for r in expected]
    assert [r.score for r in found] == pytest.approx([r.score for r in expected], abs=1e-4)


@pytest.mark.parametrize(("architecture", "order"), [("roberta", "learned"), ("modernbert", "margin")])
def test_fixed_shapes_give_the_same_texts_from_one_graph_for_each_bucket(tiny, graphs, architecture, order):
    network = with_order_head(as_pair_model(tiny(architecture, num_hidden_layers=2)))
    calls = [(SOURCES, {"lengths": 2}), ([*SOURCES, "Oslo"], {"length": 5}), ([*SOURCES, *SOURCES[:3]], {"length": 13})]
    expected = [PathMLM(network).generate(sources, steps=6, order=order, **options) for sources, options in calls]
    network.compiles = True
    for (sources, options), plain in zip(calls, expected, strict=True):
        assert_same(PathMLM(network).generate(sources, steps=6, order=order, **options), plain)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.full),
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    ],
)
def test_the_real_compiler_gives_the_same_texts(pair_folder, device):
    compiled, plain = pathmlm.load(pair_folder, device=device, compile=True), pathmlm.load(pair_folder, device="cpu")
    for _ in range(3):  # warm-up, recording and replay
        assert_same(compiled.generate(SOURCES, steps=4), plain.generate(SOURCES, steps=4))
