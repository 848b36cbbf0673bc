import json
import os
import resource
import shutil

import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification, BartConfig, GPT2Config

import pathmlm
from pathmlm.files import write_text
from pathmlm.model.io.checkpoint import describe, network_of, write_checkpoint
from pathmlm.model.io.folder import fingerprint, load_network, save_network, weights_fingerprint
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


@pytest.mark.parametrize(("version", "conversational"), [(1, False), (1, True), (2, True)])
def test_a_layout_outlasts_further_training_in_folders_and_checkpoints(pair_folder, tmp_path, version, conversational):
    shutil.copytree(pair_folder, tmp_path / "first")
    manifest = {"format_version": version, "layout": "pair", "attention": "prefix", "heads": ["length"]}
    (tmp_path / "first/pathmlm.json").write_text(json.dumps(manifest))
    network = load_network(str(tmp_path / "first"))
    assert (fingerprint(network) == weights_fingerprint(network, "pair prefix")) == (version == 1)
    network.layout = network.layout.for_training("text", "full", conversational)
    save_network(network, tmp_path / "second")
    checkpoint = {"pathmlm": describe(network, lora=None), "state_dict": network.state_dict()}
    for layout in (load_network(str(tmp_path / "second")).layout, network_of(checkpoint).layout):
        assert (layout.version, layout.exact, layout.conversational) == (version, version == 2, conversational)


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_every_file_gets_the_mode_of_the_umask(network, tmp_path, umask):
    before = os.umask(umask)
    try:
        save_network(network, tmp_path / "model")
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "model").iterdir()} == {0o666 & ~umask}


@pytest.mark.parametrize(
    "write",
    [
        save_network,
        lambda network, path: write_checkpoint(network.state_dict(), path),
        lambda network, path: write_text(path, "a" * 5000),
    ],
)
def test_a_failed_write_names_the_file_and_leaves_nothing(network, tmp_path, write):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(pathmlm.InputError, match=r"cannot write \S*/result: .*too large.*the same command"):
            write(network, tmp_path / "result")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_model_with_code_of_its_own_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(pathmlm.InputError, match="needs code of its own"):
        load_network(str(tmp_path))
