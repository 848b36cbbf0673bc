"""A model's stored defaults, and constraints that differ by row."""

import json
import shutil

import pytest
import torch

import pathmlm
from pathmlm import InputError
from pathmlm.decoding.config import Decoding
from pathmlm.evaluation.harness.backend import RegisteredModel
from pathmlm.inference.generator import fingerprint_with
from pathmlm.inference.loading import choose_placement, open_network
from pathmlm.model.runtime.linear import Int8Linear
from tests.tiny import ROWS, SOURCES, assert_same_results, write_rows

TEMPLATE = "{city}, {rest}"
TABLE = [
    dict(zip(("city", "rest"), row["source"].split(", ", 1), strict=True), said=row["references"][0])
    for row in ROWS[:8]
]


def test_steps_and_templates_are_the_defaults_wherever_the_model_is_opened(cli, tiny, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", TABLE)
    flags = "--data.columns.source", TEMPLATE, "--data.columns.target", "said", "--evaluation.steps", 2
    cli(
        "train",
        "--model.name",
        tiny("bert"),
        "--data.train",
        file,
        "--data.holdout",
        2,
        "--trainer.max_steps",
        1,
        "--run_dir",
        "run",
        *flags,
    )
    lm, sources = pathmlm.load("run"), [row["source"] for row in ROWS[:8]]
    expected = lm.generate(sources, steps=2)
    assert expected != lm.generate(sources, steps=8) and lm.generate(TABLE) == lm.generate(sources) == expected
    plain = write_rows(tmp_path / "plain.jsonl", ROWS[:8])
    for model, data in (("run", file), ("run/checkpoints/step-00000001.ckpt", file), ("run/model", plain)):
        lines = [json.loads(line) for line in cli("generate", model, "--input", data).splitlines()]
        assert [(line["source"], line["text"]) for line in lines] == [
            (s, e.text) for s, e in zip(sources, expected, strict=True)
        ]
    command = "compare", "run/checkpoints/step-00000001.ckpt", "--input", file, "--format", "json"
    (system,) = json.loads(cli(*command))["systems"]
    assert system["steps"] == 2 and "bleu" in cli("eval", "run", "--input", file).lower()
    card = (tmp_path / "run/model/README.md").read_text()
    assert f"writes `said` from `{TEMPLATE}`" in card and "On held-out rows: masked_loss" in card


def copy_with_usage(model, folder, **usage):
    manifest = shutil.copytree(model, folder) / "pathmlm.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"usage": usage}))
    return str(folder)


def test_models_with_different_templates_are_not_compared_through_one(refused, pair_folder, tmp_path):
    own = {"a": TEMPLATE, "b": "{rest} in {city}"}
    models = [copy_with_usage(pair_folder, tmp_path / name, columns={"source": own[name]}) for name in own]
    file = write_rows(tmp_path / "rows.jsonl", TABLE)
    assert "different columns" in refused("compare", *models, "--input", file, "--columns.target", "said")


def test_unfinished_work_is_not_shared_between_equal_weights_with_other_defaults(pair_folder, tmp_path):
    folders = [copy_with_usage(pair_folder, tmp_path / str(at), steps=steps) for at, steps in enumerate((2, 2, 4))]
    networks = (open_network(folder, choose_placement("cpu", "fp32"), identified=True) for folder in folders)
    first, same, other = (fingerprint_with(network, Decoding()) for network in networks)
    assert first == same != other


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 needs x86")
def test_the_harness_backend_takes_the_stored_precision(pair_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("pathmlm.inference.loading.int8_is_faster", lambda device: True)
    backend = RegisteredModel(copy_with_usage(pair_folder, tmp_path / "model", int8=True))
    assert any(isinstance(layer, Int8Linear) for layer in backend.executor.network.modules())


def test_stored_paths_give_way_to_sampling_and_to_the_callers(pair_folder, tmp_path):
    lm = pathmlm.load(copy_with_usage(pair_folder, tmp_path / "model", steps=2, paths=3))
    assert [lm.generate("Oslo", **given)[0].passes for given in ({}, {"paths": 1}, {"temperature": 1})] == [4, 2, 2]


def test_a_revision_is_asked_of_the_hub(pair_folder, monkeypatch):
    monkeypatch.setattr(
        "pathmlm.model.io.folder.snapshot_download", lambda name, revision, **_: {"v1": pair_folder}[revision]
    )
    assert pathmlm.load("owner/name", revision="v1").generate("Oslo") == pathmlm.load(pair_folder).generate("Oslo")
    with pytest.raises(InputError, match="no revisions"):
        pathmlm.load(pair_folder, revision="v1")


OWN = {
    "include": [["rain", "Oslo"], [], ["sun"], ["wind"]],
    "starts_with": ["", "Expect", "On", ""],
    "ends_with": ["", "", "today", ""],
    "exclude": [[], [], [], ["rain"]],
}


def test_each_rows_constraints_give_what_they_give_alone(cli, refused, pair_folder, tmp_path):
    lm, sources = pathmlm.load(pair_folder), [SOURCES[0], *SOURCES[:3]]
    rows = [dict(zip(OWN, values, strict=True)) for values in zip(*OWN.values(), strict=True)]
    alone = [lm.generate(source, steps=2, **row)[0] for source, row in zip(sources, rows, strict=True)]
    assert_same_results(lm.generate(sources, steps=2, **OWN), alone)
    file = write_rows(tmp_path / "in.jsonl", [row | {"source": one} for one, row in zip(sources, rows, strict=True)])
    flags = [f"--constraints.{name}={{{name}}}" for name in OWN]
    lines = cli("generate", pair_folder, "--input", file, "--steps", 2, *flags, "--report", "page.html").splitlines()
    assert [json.loads(line)["text"] for line in lines] == [one.text for one in alone]
    assert "in row 3" in refused("generate", pair_folder, "--input", file, "--exclude", "sun", *flags)
    assert "--constraints.include" in refused("generate", pair_folder, "--input", file, "--constraints.include", "nil")
    with pytest.raises(InputError, match="4 entries for 2 sources"):
        lm.generate(SOURCES[:2], include=OWN["include"])
