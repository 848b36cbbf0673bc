import pytest
import torch

from pathmlm.api import PathMLM
from pathmlm.model.prepacked import PrepackedLinear, prepack
from tests.tiny import PREFIX_ARCHITECTURES, SOURCES, as_pair_model


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="packs only on x86")
@pytest.mark.parametrize("architecture", PREFIX_ARCHITECTURES)
def test_prepacked_weights_give_the_same_texts_and_scores(tiny, architecture):
    network = as_pair_model(tiny(architecture))
    plain = PathMLM(network).generate(SOURCES[:4], steps=3, paths=2, length=9)
    packed = PathMLM(prepack(network)).generate(SOURCES[:4], steps=3, paths=2, length=9)
    kinds = {type(module) for module in network.backbone.modules()}
    assert PrepackedLinear in kinds and torch.nn.Linear not in kinds
    assert [result.text for result in packed] == [result.text for result in plain]
    assert [result.score for result in packed] == pytest.approx([result.score for result in plain], abs=2e-4)
