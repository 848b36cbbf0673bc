import hashlib

import pytest

from pathmlm.cli.flags import inference_parser
from pathmlm.sequences import batched_within


def digest(parser, *flags):
    parsed = parser.parse(["m", "--precision", "fp32", *flags])
    return hashlib.sha256(identity("w", *parser.flags_and_defaults(parsed)).encode()).hexdigest()[:16]


def test_a_new_flag_changes_the_identity_of_unfinished_work_only_once_it_is_used():
    parser = inference_parser("generate", "")
    parser.add_argument("--new", type=int, default=3)
    first_release = "c4ba2ce1d1c78f7f"
    assert digest(parser) == digest(parser, "--batch_size", "5") == first_release
    assert len({first_release, digest(parser, "--new", "4"), digest(parser, "--skip_blank", "true")}) == 3


@pytest.mark.parametrize("unfinished", ["out[1].jsonl.0a1b2c3d.partial", "out[1].jsonl.journal"])
def test_unfinished_work_keeps_the_default_precision_that_it_began_with(tmp_path, unfinished):
    output, work = tmp_path / "out[1].jsonl", tmp_path / unfinished
    with kept_precision("bf16", output) as first:
        work.touch()
    with kept_precision("bf16", output) as again:
        work.unlink()
    assert (first, again, list(tmp_path.iterdir())) == ("bf16", "bf16", [])
    work.touch()  # as the first release left it
    with kept_precision("bf16", output) as precision:
        assert precision == "fp32"


def test_a_batch_is_no_larger_than_any_of_its_items_allows():
    assert list(batched_within(zip("abcdefgh", [9, 9, 2, 9, 1, 3, 9, 9], strict=True))) == list(
        map(list, ["ab", "cd", "e", "fgh"])
    )
