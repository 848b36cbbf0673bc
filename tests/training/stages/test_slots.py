"""Training with span slots, blanks and a shortlist, and decoding with what was learnt."""

import json
import random
from contextlib import chdir

import pytest
import torch

import pathmlm
from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.schema.roles import Row
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.sampling import AllowedTokens
from pathmlm.training.stages.new_sources import with_new_sources
from pathmlm.training.stages.splits import Splits
from tests.tiny import as_copying_model, write_rows


def name(rng):
    return " ".join("".join(rng.choices("bdkpqvxz", k=rng.randint(2, 3))) for _ in range(rng.randint(1, 2)))


def copying_rows(count, seed=0):
    rng = random.Random(seed)
    names = [(name(rng), rng.choice(["rain", "sun"])) for _ in range(count)]
    return [{"source": f"{own} , {sky}", "target": f"expect {sky} in {own}."} for own, sky in names]


@pytest.fixture(scope="module")
def copier(tiny, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("copier"), tiny("bert", spread=0.05, num_hidden_layers=1)
    config = {"run_dir": "run", "model": {"name": model}, "objective": {"recurrent": True, "min_rate": 0.5}}
    config |= {"optimizer": {"learning_rate": 5e-3}, "data": {"global_batch_size": 8}}
    config["trainer"] = {"max_steps": 180, "accelerator": "cpu", "logger": False, "log_every_n_steps": 100}
    with chdir(folder):
        pathmlm.train(config, train=copying_rows(300))
    return folder / "run/model"


def test_a_new_run_copies_names_that_it_never_saw_in_characters_that_it_cannot_read(copier):
    manifest, lm = json.loads((copier / "pathmlm.json").read_text()), pathmlm.load(copier)
    assert manifest["codec_name"] == "spans" and len(manifest["shortlist"]) == 4  # expect, in, a full stop, the end
    rows = [*copying_rows(8, seed=1), {"source": "Kqv Žb , sun", "target": "expect sun in Kqv Žb."}]
    for settings in ({"steps": 1}, {"steps": 3, "paths": 2, "lengths": 3}, {"shortlist": False}):
        assert [r.text for r in lm.generate([row["source"] for row in rows], **settings)] == [r["target"] for r in rows]
    right, wrong = lm.score("bd kp , sun", [" expect sun in bd kp.", " expect sun in bd."])
    assert right > wrong + 2


def test_blanks_fill_what_a_text_leaves_of_its_slots_unless_the_length_is_given(copier):
    network, source = pathmlm.load(copier)._network, "bd kp , sun"
    layout = network.layout
    job = Job(layout.sources([source])[0], None)
    (target,) = layout.codec.encode(["expect sun in bd kp."], [job.source])

    def slots(**settings):
        return Parallel(network, Decoding(steps=2, **settings)).search([job])[0].best.tokens

    assert slots() == target + (layout.sep_id,) * 2 and layout.without_blanks(slots()) == target
    assert slots(ends_with=".") == target
    job = job._replace(target=layout.blank(9))
    assert layout.sep_id not in slots(length=9)[:-1]


def test_the_blank_penalty_is_taken_from_the_logit(network):
    logits, closing = torch.randn(3, network.backbone.config.vocab_size), network.layout.sep_id
    lowered = logits - 1.5 * (torch.arange(logits.shape[1]) == closing)
    allowed, prediction = AllowedTokens(network), network.projection.prediction
    torch.testing.assert_close(allowed.logp(prediction(logits), True, 1.5), allowed.logp(prediction(lowered), True))


def test_constraints_and_infilling_hold_with_spans_and_a_shortlist(copier):
    lm, source = pathmlm.load(copier), "bd kp , sun"
    (given,) = lm.generate(source, starts_with="monday", include=["bd kp", "oslo 12"], ends_with="sun")
    assert given.text.startswith("monday") and given.text.endswith("sun") and "oslo 12" in given.text
    assert given.text.count("bd kp") == 1
    assert "kp" not in lm.generate(source, exclude="KP")[0].text.replace(".", " ").split()
    assert lm.fill("expect sun in [MASK].", source=source)[0].text == "expect sun in bd kp."
    assert len({r.text for r in lm.generate([source] * 8, temperature=50.0, steps=1)}) > 1


def test_the_report_shows_where_a_span_came_from(copier, cli, tmp_path):
    cli("generate", copier, "--prompt", "bd kp , sun", "--report", "page.html", "--show")
    assert "copied from … ⟦bd kp⟧ , sun…" in (tmp_path / "page.html").read_text()


def test_the_dry_run_says_how_much_is_copied_and_spans_are_off_where_little_is(runs, cli, refused, tiny):
    assert "objective.spans is off" in cli(*runs.command("run", "--dry_run"))
    runs.data = write_rows(runs.folder / "names.jsonl", copying_rows(20))
    printed = cli(*runs.command("run", "--dry_run"))
    assert "takes 5.0 slots on average" in printed and "objective.spans is on" in printed and "⟦" in printed
    assert "objective.spans is off" in cli(*runs.command("run", "--dry_run", "--objective.spans", "false"))
    runs.model = tiny("deberta-v2")
    assert "objective.spans needs" in refused(*runs.command("run", "--objective.spans", "true"))


@pytest.mark.parametrize(
    "strategy", ["fsdp", *(pytest.param(one, marks=pytest.mark.full) for one in ("ddp", "deepspeed_stage_3"))]
)
def test_two_ranks_equal_one_process(runs, strategy):
    runs.data = write_rows(runs.folder / "names.jsonl", copying_rows(20))
    flags = "--objective.recurrent", "true", "--model.dropout", 0, "--trainer.max_steps", 2, "--evaluation.sources", 2
    runs.train("one", *flags)
    runs.finish("two", *flags, "--data.micro_batch_size", 2, strategy=strategy)
    runs.assert_close("two", "one")


def test_a_run_with_spans_resumes_bit_for_bit_and_later_stages_take_its_model(runs, crash):
    runs.data = write_rows(runs.folder / "names.jsonl", copying_rows(20))
    flags = (
        "--objective.recurrent",
        "true",
        "--trainer.max_steps",
        4,
        "--data.max_length",
        14,
        "--data.truncate",
        "true",
    )
    crash(4, *flags)
    runs.train("broken", *flags)
    runs.model = runs.train("unbroken", *flags)
    runs.assert_same("broken", "unbroken")
    for stage in (
        ("path", "--path.pairs", "random", "--path.teacher.steps", 2),
        ("preference", "--preference.sources", 4),
    ):
        model = runs.train(stage[0], "--trainer.max_steps", 1, "--stage", *stage)
        assert "spans" in json.loads((model / "pathmlm.json").read_text())["heads"]


def test_new_sources_swap_values_within_their_field_and_spare_the_held_out(tiny):
    layout = as_copying_model(tiny("roberta")).layout
    fields = [("Mo Bar", "Thai"), ("Zizzi", "fast food"), ("Aromi", "Greek")]
    pairs = {f"name[{a}], food[{b}]": f"{a} serves {b}." for a, _ in fields for _, b in fields}
    rows = [Row(1, source, (pairs[source],)) for source in list(pairs)[::4]]
    data, held = Tokenizing(layout, 64, False, False).store({"f": rows}).finish(), "name[Zizzi], food[Thai]"
    made = with_new_sources(Splits(data, None, [Row(1, held, ())], [], 64), layout, 20, None, "new source").train
    found = {made.prompt(source): layout.codec.decode(target, source) for source, target in made.examples()}
    assert found == {source: text for source, text in pairs.items() if source != held}


def test_the_path_stage_halves_the_target_layers_only_of_an_untouched_model_with_spans(runs, tiny, crash):
    def skipped(*flags):
        return list(runs.prepared("tried", *flags).module.network.layout.skipped_layers)

    path = "--stage", "path", "--path.teacher.sources", 0, "--trainer.max_steps", 4, "--evaluation.sources", 0
    assert skipped(*path) == []  # these rows copy too little
    runs.data = write_rows(runs.folder / "names.jsonl", copying_rows(20))
    assert skipped(*path) == [1] and skipped(*path, "--model.target_layers", 3) == skipped() == []
    assert skipped(*path, "--model.freeze_layers", 1) == skipped(*path, "--model.attention", "full") == []
    long = [row | {"source": row["source"] + " , wind" * 8} for row in copying_rows(20)]
    assert skipped(*path, "--data.train", write_rows(runs.folder / "long.jsonl", long)) == []
    crash(4, *path)
    runs.train("broken", *path)
    runs.train("unbroken", *path)
    runs.assert_same("broken", "unbroken")
    for model in (runs.train("whole", "--trainer.max_steps", 1), tiny("modernbert")):
        assert skipped(*path, "--model.name", model) == []


def test_a_student_with_the_recurrent_head_takes_one_step_and_so_do_its_preferences(runs):
    def steps(*flags):
        return runs.prepared("tried", *flags).module.network.usage.steps

    path = "--stage", "path", "--path.teacher.sources", 0, "--trainer.max_steps", 1, "--evaluation.sources", 0
    assert steps(*path) == 4  # these rows copy too little
    runs.data = write_rows(runs.folder / "names.jsonl", copying_rows(20))
    assert (steps(*path), steps(*path, "--objective.weighting", "elbo")) == (1, 4)
    one, three = runs.train("one", *path), runs.train("three", *path, "--path.steps", 3)
    assert [steps("--stage", "preference", "--model.name", model) for model in (one, three)] == [1, 2]
