from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathmlm.data.sampling.mixing import turns
from tests.tiny import ROWS, write_rows

STREAMED = "--data.streaming", "true", "--data.shuffle_window", 2


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=5), st.integers(0, 300))
def test_the_turns_can_be_entered_anywhere(weights, start):
    assert list(islice(turns(weights, start), 9)) == list(islice(turns(weights, 0), start, start + 9))


@pytest.fixture
def two_sets(runs):
    small = write_rows(runs.folder / "small.jsonl", [{"source": "q", "target": f"rain {i}"} for i in range(4)])
    return "--data.train", f"[{write_rows(runs.folder / 'large.jsonl', ROWS[:7])},{small}]"


@pytest.mark.parametrize(
    ("flags", "count"), [((), 4), (("--data.weights", "[1,3]"), 24), (("--data.weights", "[1,3]", *STREAMED), 24)]
)
def test_each_set_gets_its_share_and_the_run_resumes_exactly(runs, crash, two_sets, flags, count):
    run = runs.prepared("run", *two_sets, *flags)
    steps = islice(run.stage.steps(run.stage.splits.train), 4)
    small = Counter(item[0][0].target for step in steps for item in step if len(item[0][0].source) == 3)
    assert list(small.values()) == [count // 4] * 4
    crash(6, *two_sets, *flags)
    for name in ("broken", "unbroken"):
        runs.train(name, *two_sets, *flags)
    runs.assert_same("broken", "unbroken")


def test_sets_that_cannot_be_mixed_are_refused(runs, refused, two_sets):
    assert "for each of the 2" in refused(*runs.command("run", *two_sets, "--data.weights", "[1]"))
    assert "Give data.weights" in refused(*runs.command("run", *two_sets, *STREAMED))
    write_rows(runs.folder / "small.jsonl", [{"text": "rain"}])
    assert "only one has sources" in refused(*runs.command("run", *two_sets))
