from tests.tiny import write_rows
from tests.training.stages.test_slots import copying_rows


def test_the_race_with_trainer_runs_on_rows_that_copy(module, tiny, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", copying_rows(16))
    found = module("common.trainer").race(tmp_path, tiny("roberta"), rows, "cpu", size=4, rounds=2, stride=1)
    assert len(found.ours.values) == len(found.theirs.values) == 2
