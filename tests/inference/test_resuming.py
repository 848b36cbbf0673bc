from dataclasses import replace

import torch

from pathmlm.decoding.config import Decoding
from pathmlm.inference.loading import Placement
from pathmlm.sequences import batched_within


def test_unfinished_work_is_known_by_all_that_decides_its_texts_and_by_nothing_else():
    placement = Placement(torch.device("cpu"), "fp32")
    first = placement.identity(Decoding(), "weights")
    assert replace(placement, devices=2).identity(Decoding(batch_size=5), "weights") == first
    assert replace(placement, precision="bf16").identity(Decoding(), "weights") != first
    assert first not in (placement.identity(Decoding(skip_blank=True), "weights"), placement.identity(Decoding(), "x"))


def test_a_batch_is_no_larger_than_any_of_its_items_allows():
    assert list(batched_within(zip("abcdefgh", [9, 9, 2, 9, 1, 3, 9, 9], strict=True))) == list(
        map(list, ["ab", "cd", "e", "fgh"])
    )
