from dataclasses import replace

import pytest

from pathmlm.model.io.folder import load_network
from tests.tiny import targets_of, text_in


@pytest.fixture(params=["bert", "roberta"])
def layout(request, tiny):
    return load_network(tiny(request.param)).layout


def test_a_pair_is_cls_source_sep_target_sep(network):
    layout = network.layout
    ids = layout.sources(["Oslo rain"])[0] + targets_of(layout, ["Expect sun"])[0]
    assert " ".join(layout.tokenizer.convert_ids_to_tokens(ids)) == "[CLS] oslo rain [SEP] expect sun [SEP]"


@pytest.mark.parametrize(("context", "text"), [("Expect", " rain in Oslo"), ("Expect ", "rain in Oslo")])
def test_a_continuation_keeps_its_first_token_wherever_the_space_is(layout, context, text):
    source, target, scored = layout.continuation(context, text, trailing_masks=2)
    assert [*source, *target[:scored], target[-1]] == layout.tokenizer("Expect rain in Oslo").input_ids
    assert text_in(layout, target[:scored]).lower() == "rain in oslo"
    assert target[scored:-1] == (layout.mask_id,) * 2


def test_after_pairs_a_continuation_is_tokenised_as_a_training_target(layout):
    layout = replace(layout, kind="pair")
    target = targets_of(layout, ["rain"])[0]
    assert layout.continuation("Oslo", " rain", 2) == (layout.sources(["Oslo"])[0], target, len(target))


def test_special_tokens_in_a_text_stay_text(layout):
    ids = layout.encode([f"a {layout.tokenizer.mask_token} {layout.tokenizer.sep_token}"])[0]
    assert not {layout.mask_id, layout.sep_id} & set(ids)


def test_roberta_holds_two_tokens_fewer_than_its_position_table(tiny):
    assert [load_network(tiny(name)).layout.max_length for name in ("bert", "roberta")] == [64, 62]


def test_shortening_keeps_the_special_tokens(network):
    layout = network.layout
    source = layout.sources(["oslo monday rain"])[0]
    assert layout.shorten(source, 4, "start") == layout.sources(["oslo monday"])[0]
    assert layout.shorten(source, 4, "end") == layout.sources(["monday rain"])[0]
    assert layout.shorten(source, 9, "end") == source
