from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import pathmlm
from pathmlm.model.io.folder import load_network, save_network
from tests.tiny import SOURCES
from tests.training.stages.test_autoregressive import untouched


def test_threads_load_models_and_share_a_judge_that_is_named_or_loaded(pair_folder, tmp_path):
    network = load_network(untouched(tmp_path, "t5"), autoregressive=True)
    network.layout = replace(network.layout, longest_target=9)
    save_network(network, tmp_path / "judge")
    with ThreadPoolExecutor(4) as threads:
        lm, *_ = threads.map(pathmlm.load, [pair_folder] * 4)
        judges = [tmp_path / "judge", pathmlm.load(tmp_path / "judge")] * 6
        found = list(threads.map(lambda judge: lm.generate(SOURCES, steps=1, lengths=4, judge=judge), judges))
    assert found == [lm.generate(SOURCES, steps=1, lengths=4, judge=str(tmp_path / "judge"))] * 12
    with pytest.raises(pathmlm.InputError, match="not a model of `stage: autoregressive`"):
        lm.generate("a", lengths=2, judge=lm)
