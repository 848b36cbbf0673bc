"""Text comes back as it was written, in every tokenizer family."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathmlm.data.cache.tokenizing import Tokenizing
from pathmlm.data.schema.roles import Row
from pathmlm.text.masked_text import MaskedText
from pathmlm.text.stops import Stops
from tests.families import CHARACTERS, FAMILIES, WORDS, layout_of, tokenizer_of
from tests.tiny import targets_of, text_in

LITERALS = ["<s>", "</s>", "<pad>", "<unk>", "<mask>", "[SEP]", "[MASK]", "[UNK]", "##"]
PARTS = st.sampled_from([*WORDS, *LITERALS]) | st.text(CHARACTERS, min_size=1, max_size=3)
SPACED = st.lists(st.lists(PARTS, min_size=1, max_size=4).map("".join), min_size=1, max_size=6).map(" ".join)
ANY_TEXT = st.lists(PARTS | st.text(" \n\t", max_size=3) | st.text(max_size=2), min_size=1).map("".join)


def notes(layout, *targets, source="rain"):
    rows = [Row(number, source if layout.kind == "pair" else None, (t,)) for number, t in enumerate(targets, 1)]
    return Tokenizing(layout, 512, truncate=True, pack=False).store({"f": rows}).facts["notes"]


def tokens(layout, ids):
    return " ".join(layout.tokenizer.convert_ids_to_tokens(list(ids)))


@pytest.mark.parametrize("kind", ["pair", "suffix", "text"])
@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data())
def test_a_target_comes_back_as_written(family, kind, data):
    layout, text = layout_of(family, kind, trained=True), data.draw(ANY_TEXT if family == "byte-level" else SPACED)
    if family == "uncased":
        text = text.lower().replace("é", "e").replace("で", "す")
    (target,) = targets_of(layout, [text])
    assert text_in(layout, target, layout.sources([""])[0]) == text
    assert not set(target[:-1]) & set(layout.special_ids)


@pytest.mark.parametrize("family", FAMILIES)
@given(text=ANY_TEXT.filter(str.strip))
def test_any_target_comes_back_or_is_counted(family, text):
    layout = layout_of(family)
    counted = any("cannot hold the target in 1 of 1 rows" in note for note in notes(layout, text))
    assert counted == (text_in(layout, targets_of(layout, [text])[0]) != text)


@pytest.mark.parametrize("family", ["wordpiece", "byte-level", "sentencepiece"])
@given(text=SPACED, data=st.data())
def test_a_continuation_joins_its_context_as_written(family, text, data):
    layout = layout_of(family, "suffix")
    ids = layout.encode([text])[0]
    whole = [at for at in range(len(ids) + 1) if "\ufffd" not in layout.text_after((), ids[:at])]
    at = data.draw(st.sampled_from(whole))
    assert (layout.text_after((), ids[:at]) + layout.text_after(ids[:at], ids[at:])).removeprefix(" ") == text


@pytest.mark.parametrize(
    "text", ["Mo's café opens at 9:30 (drive-in, $4.20).", "图书馆周一闭馆。", "“rain” in Oslo: 30%, a/b?"]
)
def test_ordinary_spacing_keeps_the_tokens_of_pre_training(text):
    layout = layout_of("wordpiece")
    (target,) = targets_of(layout, [text])
    assert (list(target), text_in(layout, target)) == (layout.tokenizer(text).input_ids[1:], text)


def test_other_spacing_takes_a_tokens_other_form_but_not_in_an_untouched_model():
    text, trained, untouched = 'rain , "in" - at', layout_of("wordpiece"), layout_of("wordpiece", "text")
    assert tokens(trained, trained.encode([text])[0]) == 'rain ##, " in ##" ##- at'
    assert tokens(untouched, untouched.encode([text])[0]) == 'rain , " in " - at'
    assert untouched.for_training("text", "full").encode([text]) == trained.encode([text])


def test_an_untouched_model_closes_its_quotes_however_long_ago_they_opened():
    layout, text = layout_of("wordpiece", "text"), '"rain" in "Oslo opens at 30 in rain in Oslo at 30" at "drive".'
    (ids,) = layout.encode([text])
    for at in range(len(ids) + 1):
        assert layout.text_after((), ids[:at]) + layout.text_after(ids[:at], ids[at:]) == " " + text


def test_byte_level_targets_keep_their_indent_and_otherwise_their_tokens():
    layout, old = layout_of("byte-level"), layout_of("byte-level", version=1)
    assert text_in(layout, targets_of(layout, ["  x = 1\n  y = 2\n"])[0]) == "  x = 1\n  y = 2\n"
    assert targets_of(layout, ["x = 1\n  y"]) == targets_of(old, ["x = 1\n  y"])
    assert layout.continuation("a", "  x", 0).target == targets_of(layout, ["  x"])[0]


def test_version_1_keeps_its_tokens_and_its_decoding():
    for family, text in (("wordpiece", "9:30 , a"), ("byte-level", "  x\n"), ("sentencepiece", "a <s>12</s>")):
        layout = layout_of(family, version=1).for_training("pair", "prefix")
        ids = layout.tokenizer(" " + text.strip(), split_special_tokens=True).input_ids[1:]
        assert targets_of(layout, [text]) == [tuple(ids)] != targets_of(layout_of(family), [text])
        assert text_in(layout, ids) == layout.tokenizer.decode(ids, skip_special_tokens=True).strip()
        assert layout.fingerprint() != layout_of(family).fingerprint()
        assert "keeps the tokens of an earlier pathmlm" in notes(layout, text)[0]


@pytest.mark.parametrize(
    ("family", "text", "shown"),
    [
        ("wordpiece", "rain 🙂", "'rain 🙂' becomes 'rain [UNK]'"),
        ("wordpiece", "a\nb", r"'a\nb' becomes 'a b'"),
        ("uncased", "Café", "'Café' becomes 'cafe'"),
        ("sentencepiece", "rain 🙂", "'rain 🙂' becomes 'rain <unk>'"),
        ("sentencepiece", "  x", "'  x' becomes 'x'"),
    ],
)
def test_what_a_tokenizer_cannot_hold_is_counted_and_shown(family, text, shown):
    (note,) = notes(layout_of(family), "rain", text, "in oslo", text)
    assert "target in 2 of 4 rows (row 2, 4)" in note
    assert f"In row 2, {shown}. FacebookAI/roberta-base can hold" in note
    assert notes(layout_of("byte-level"), text, source=text) == notes(layout_of("byte-level", "suffix"), text) == []


def test_sources_are_counted_too():
    (note,) = notes(layout_of("wordpiece"), "rain", source="in 🙂")
    assert "source in 1 of 1 rows" in note and "'in 🙂' becomes 'in [UNK]'" in note


@pytest.mark.parametrize("options", [{"kind": "text"}, {"kind": "pair"}, {"kind": "pair", "version": 1}])
@pytest.mark.parametrize("family", FAMILIES)
def test_masks_are_filled_between_the_users_own_characters(family, options):
    layout = layout_of(family, **options)
    (rain,) = layout.encode([" rain"])[0]
    masked = MaskedText(layout, "  _ in  OSLO ☂\n    _, _ _ing  _".replace("_", layout.tokenizer.mask_token))
    assert [masked.target[at] for at in masked.positions] == [layout.mask_id] * 5
    filled = [rain if token == layout.mask_id else token for token in masked.target]
    assert masked.filled(filled) == "  rain in  OSLO ☂\n    rain, rain raining  rain"


@pytest.mark.parametrize("kind", ["text", "pair"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_model_sees_what_follows_a_mask_as_it_would_follow_a_word(family, kind):
    layout = layout_of(family, kind)
    (rain,) = layout.encode([" rain"])[0]
    target = MaskedText(layout, "in _. at _7x in _".replace("_", layout.tokenizer.mask_token)).target
    filled = tuple(rain if token == layout.mask_id else token for token in target)
    assert filled == targets_of(layout, ["in rain. at rain7x in rain"])[0]


def test_a_users_space_stays_before_a_token_that_has_none_and_chinese_gets_none():
    layout, ids = layout_of("wordpiece", "text"), tokenizer_of("wordpiece").get_vocab()
    for text, new, result in (("rain [MASK]", ["##s"], "rain s"), ("图[MASK][MASK]。", ["书", "馆"], "图书馆。")):
        masked, new = MaskedText(layout, text), iter(new)
        assert masked.filled([ids[next(new)] if t == layout.mask_id else t for t in masked.target]) == result


@pytest.mark.parametrize("options", [{"kind": "text"}, {"kind": "suffix"}, {"kind": "suffix", "version": 1}])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("stop", ["Q:", "</s>", "in Oslo", "9:30", "周一", "a - b"])
def test_a_stop_string_is_found_as_written(family, options, stop):
    if family == "sentencepiece" and stop == "</s>" and "version" in options:
        stop = "</b>"  # version 1 has no way to write the other
    layout = layout_of(family, **options)
    stops, (source,) = Stops(layout, [stop]), layout.prompts(["at "])
    assert stops.text(source, layout.encode([f" rain {stop} drive"])[0]) == ("rain", True)
    assert stops.text(source, layout.encode([" rain drive"])[0]) == ("rain drive", False)


def test_a_continuation_keeps_its_indent():
    layout = layout_of("byte-level", "suffix")
    for prompt, rest in (("if x:\n", "    y\n"), ("if x:\n    ", "y\n"), ("if x:", "\n    y\n")):
        (source,), (whole,) = layout.prompts([prompt]), layout.sources([prompt + rest])
        assert whole[: len(source)] == source
        assert Stops(layout, []).text(source, whole[len(source) :]) == (rest, False)


def test_a_backslash_and_an_n_are_a_newline_only_where_one_is_awaited():
    layout = layout_of("wordpiece", "suffix")
    source, (ids,) = layout.sources(["at"])[0], layout.encode([r"rain\n in"])
    assert Stops(layout, []).text(source, ids) == (r"rain\n in", False)
    assert Stops(layout, ["\n"]).text(source, ids) == ("rain", True)
    assert Stops(layout, ["\n"], skip_blank=True).text(source, ids[1:]) == ("in", False)
