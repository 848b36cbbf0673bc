import numpy as np
import pytest
import torch

from pathmlm import PathMLM
from pathmlm.model.heads.base import Ranking
from pathmlm.objectives.ordering import choice_scores, group_preference_loss
from pathmlm.training.config.path import OrderConfig
from pathmlm.training.stages import groups
from tests.tiny import SOURCES, as_pair_model, with_crf_head, with_order_head


@pytest.fixture
def stage(runs, tiny):
    runs.model = tiny("bert", num_hidden_layers=1)
    runs.model = runs.train("base", "--trainer.max_steps", 2)
    return "--stage", "order", "--order.reward", "chrf", "--order.cache_dir", runs.folder / "groups"


def test_a_branch_that_makes_the_greedy_choice_ends_in_the_greedy_text_and_others_do_not(tiny, monkeypatch):
    network = with_crf_head(with_order_head(as_pair_model(tiny("roberta"))))
    sources, greedy = network.layout.sources(SOURCES), PathMLM(network).generate(SOURCES, steps=4)
    for one, result in zip(groups.roll_out_groups(network, sources, OrderConfig(noise=3)), greedy, strict=True):
        assert [group[0] for group in one.texts] == [result.text] * 3 and len(set(one.texts[0])) > 1
        assert [tuple(np.flatnonzero(~group[0])) for group in one.kept] == list(result.path)
        assert (one.kept.sum(-1) == one.kept[:, :1].sum(-1)).all() and len(np.unique(one.kept[1], axis=0)) == 4
    monkeypatch.setattr(groups, "DRAWS", 0)
    for one, result in zip(groups.roll_out_groups(network, sources, OrderConfig()), greedy, strict=True):
        assert one.texts == [[result.text] * 4] * 3


def test_scores_and_loss_by_hand():
    ranking = Ranking(torch.tensor([[-1.0, -2, -4, -8]]), torch.tensor([0.5, 0.25]))
    kept = torch.tensor([[[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 1, 1]]]).bool()
    assert choice_scores(ranking, kept, torch.tensor([[1, 1, 1, 0]]).bool()).tolist() == [[-3.5, -5.25, -12]]
    loss = group_preference_loss(torch.tensor([[3.0, 1]]).log(), torch.tensor([[10.0, 6]]))
    assert loss.item() == pytest.approx(-(0.75 * 2 - 0.25 * 2))


def test_only_the_head_learns_each_source_is_rolled_out_once_and_the_run_resumes(runs, stage, monkeypatch):
    runs.train("run", *stage, "--checkpoint.keep", 9)
    before, after = runs.weights("base"), runs.weights("run")
    assert all(after[name].equal(before[name]) for name in before) and after["order.residual.weight"].any()
    assert len(list((runs.folder / "groups").glob("*/*"))) == 7 + 3
    assert (runs.folder / "run/checkpoints/best.ckpt").exists()
    monkeypatch.setattr(groups, "roll_out_groups", None)
    runs.train("resumed", *stage, "--resume", runs.checkpoints("run")[1])
    torch.testing.assert_close(runs.weights("resumed"), after, rtol=0, atol=0)
    runs.train("control", *stage, "--seed", 1, "--order.preference_weight", 0)
    with pytest.raises(TypeError, match="not callable"):  # other settings do not find those rollouts
        runs.train("other", *stage, "--order.noise", 1)


@pytest.mark.parametrize(
    "strategy", ["ddp", *(pytest.param(s, marks=pytest.mark.full) for s in ("fsdp", "deepspeed_stage_3"))]
)
def test_two_ranks_equal_one_process(runs, stage, strategy):
    flags = *stage, "--trainer.max_steps", 3, "--optimizer.head_learning_rate", "1e-4"
    runs.finish("two", *flags, "--data.micro_batch_size", 2, strategy=strategy)
    runs.train("one", *flags)
    runs.assert_close("two", "one")


def test_a_rollout_that_cannot_be_written_is_named(runs, stage, refused, monkeypatch):
    save = groups.save_file
    monkeypatch.setattr(groups, "save_file", lambda arrays, _, facts: save(arrays, runs.folder / "no/file", facts))
    assert str(runs.folder / "groups") in refused(*runs.command("run", *stage))


def test_mistakes_and_the_dry_run(runs, stage, refused, tiny, cli):
    assert "22 passes each" in cli(*runs.command("run", *stage, "--dry_run"))
    assert "only with `stage: order`" in refused(*runs.command("run", "--order.steps", 3))
    assert "order head alone" in refused(*runs.command("run", *stage, "--model.lora_rank", 2))
    assert "unknown order.reward" in refused(*runs.command("run", *stage, "--order.reward", "blue"))
    assert "trained on such rows" in refused(*runs.command("run", *stage, "--model.name", tiny("bert")))
