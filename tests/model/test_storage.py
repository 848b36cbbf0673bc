import json
import shutil

import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification, BartConfig, GPT2Config

import pathmlm
from pathmlm.model.io.folder import load_network, save_network
from tests.tiny import as_pair_model


@pytest.mark.parametrize("architecture", ["roberta", "modernbert", "albert"])
def test_a_saved_folder_opens_whole_here_and_in_transformers(tiny, tmp_path, architecture):
    network = as_pair_model(tiny(architecture))
    save_network(network, tmp_path / "model")
    again = load_network(str(tmp_path / "model"))
    torch.testing.assert_close(again.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert (again.layout.kind, again.layout.attention) == ("pair", "prefix")

    ids = torch.tensor([[5, 6, 7]])
    plain, report = AutoModelForMaskedLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    torch.testing.assert_close(plain(ids).logits, AutoModelForMaskedLM.from_pretrained(tiny(architecture))(ids).logits)
    classifier = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    assert classifier(ids).logits.shape == (1, 2)
    assert classifier.get_input_embeddings().weight.equal(plain.get_input_embeddings().weight)


@pytest.mark.parametrize("config", [GPT2Config, BartConfig])
def test_other_kinds_of_model_are_refused(tmp_path, config):
    config().save_pretrained(tmp_path)
    with pytest.raises(pathmlm.InputError, match="not a masked language model"):
        pathmlm.load(tmp_path)


def test_a_model_without_its_output_head_is_refused(tiny, tmp_path):
    shutil.copytree(tiny("bert"), tmp_path, dirs_exist_ok=True)
    AutoModel.from_pretrained(tiny("bert")).save_pretrained(tmp_path)
    with pytest.raises(pathmlm.InputError, match="randomly initialised"):
        pathmlm.load(tmp_path)


def test_an_architecture_that_sees_padding_is_refused(tiny):
    with pytest.raises(pathmlm.InputError, match="change with padding"):
        pathmlm.load(tiny("convbert", embedding_size=32))


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("pathmlm.json", "no pathmlm.json"),
        ("pathmlm_heads.safetensors", "pathmlm_heads"),
        ("model.safetensors", "model.safetensors"),
        ("tokenizer.json", "tokenizer"),
    ],
)
def test_a_folder_that_lost_a_file_is_refused(pair_folder, tmp_path, lost, message):
    shutil.copytree(pair_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / lost).unlink()
    with pytest.raises(pathmlm.InputError, match=message):
        pathmlm.load(tmp_path)


def test_a_newer_format_is_refused(pair_folder, tmp_path):
    shutil.copytree(pair_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "pathmlm.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(pathmlm.InputError, match=r"version 99.*Upgrade"):
        pathmlm.load(tmp_path)
