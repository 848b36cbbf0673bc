from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForMaskedLM

import pathmlm
from pathmlm.model.io.folder import INT8_FILE, save_network
from pathmlm.model.runtime import quantising
from pathmlm.model.usage import Usage
from tests.tiny import SOURCES, as_pair_model

pytestmark = pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")


@pytest.fixture
def quantised_shapes(monkeypatch):
    """The shapes of the weights that get quantised on a CPU with VNNI, but for the trial of torch's operators."""
    shapes, real = [], quantising.quantised

    def noted(weight, largest):
        shapes.extend({tuple(weight.shape)} - {(16, 16)})
        return real(weight, largest)

    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    monkeypatch.setattr(quantising, "quantised", noted)
    return shapes


def stored(folder, model, shortlist=()):
    network = as_pair_model(model)
    network.usage, network.layout = Usage(int8=True), replace(network.layout, shortlist=shortlist)
    save_network(network, folder)
    return folder


def results(folder):
    return [(one.text, one.score) for one in pathmlm.load(folder, device="cpu", precision="int8").generate(SOURCES)]


def results_without_the_file(folder):
    (folder / INT8_FILE).unlink()
    return results(folder)


@pytest.mark.parametrize(("architecture", "shortlist"), [("roberta", ()), ("bert", (3, 20, 21)), ("modernbert", ())])
def test_stored_weights_give_the_same_with_no_quantising(tiny, tmp_path, quantised_shapes, architecture, shortlist):
    folder = stored(tmp_path / "model", tiny(architecture), shortlist)
    quantised_shapes.clear()
    found = results(folder)
    assert quantised_shapes == []
    assert found == results_without_the_file(folder) and quantised_shapes


def test_a_layer_that_transformers_has_saved_anew_is_quantised_anew(tiny, tmp_path, quantised_shapes):
    folder = stored(tmp_path / "model", tiny("bert"))
    before, model = results(folder), AutoModelForMaskedLM.from_pretrained(folder)
    model.bert.encoder.layer[1].intermediate.dense.weight.data[5, 7] += 3
    model.save_pretrained(folder)
    quantised_shapes.clear()
    found = results(folder)
    assert quantised_shapes == [(48, 32)]
    assert before != found == results_without_the_file(folder)


def test_a_cpu_without_vnni_does_not_take_weights_that_would_saturate(tiny, tmp_path, monkeypatch):
    folder = stored(tmp_path / "model", tiny("bert"))
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert results(folder) == results_without_the_file(folder)


def test_a_damaged_file_is_named(tiny, tmp_path):
    file = stored(tmp_path / "model", tiny("bert")) / INT8_FILE
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(pathmlm.InputError, match=f"{INT8_FILE} is damaged"):
        results(file.parent)
