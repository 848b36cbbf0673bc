from data.make_weather import as_text, make
from tests.tiny import ROOT


def test_the_committed_files_are_what_the_script_makes():
    for split, rows in make().items():
        assert (ROOT / f"data/weather_{split}.jsonl").read_text() == as_text(rows)
