"""A model folder that a release stored gives what that release computed from it."""

import json

import pytest

import pathmlm
from tests.released.commit_16a26fd import record as commit_16a26fd
from tests.released.commit_9337260 import record as commit_9337260

pytestmark = pytest.mark.oldest


@pytest.mark.parametrize("release", [commit_9337260, commit_16a26fd], ids=lambda release: release.HERE.name)
def test_texts_paths_and_scores_are_the_same(release, monkeypatch):
    monkeypatch.chdir(release.HERE / "stored")
    found = json.loads(json.dumps(release.results(pathmlm.load)))
    expected = json.loads((release.HERE / "results.json").read_text())
    assert [list(found[part]) for part in found] == [list(expected[part]) for part in found]
    for case, ours in found["generated"].items():
        theirs = expected["generated"][case]
        assert [result[:3] for result in ours] == [result[:3] for result in theirs], case
        assert [result[3] for result in ours] == pytest.approx([result[3] for result in theirs], abs=1e-4), case
    for case, ours in found["scores"].items():
        tolerance = 2e-5 if case.startswith("choose") else 1e-3  # probabilities, or sums of their logarithms
        assert ours == pytest.approx(expected["scores"][case], abs=tolerance), case
