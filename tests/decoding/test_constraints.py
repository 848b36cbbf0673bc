"""n-best lists, gaps of unknown length, and what a text must and must not hold."""

import json
import re
from itertools import product

import pytest

import pathmlm
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.constraints import GivenTokens
from pathmlm.inference.devices import Executor
from pathmlm.inference.infilling import fill
from tests.families import layout_of
from tests.tiny import SOURCES, Plain, as_pair_model, assert_same_results, with_crf_head, write_rows


@pytest.fixture(params=["bert", "roberta"])
def lm(request, tiny):
    network = as_pair_model(tiny(request.param))
    return pathmlm.PathMLM(with_crf_head(network) if request.param == "roberta" else network)


def test_the_alternatives_are_the_other_lengths_best_first(lm):
    (result,) = lm.generate("Oslo", steps=2, lengths=8, n_best=3)
    alone = sorted((lm.generate("Oslo", steps=2, length=n)[0] for n in range(4, 12)), key=lambda one: -one.score)
    assert [one.text for one in (result, *result.alternatives)] == [one.text for one in alone[:3]]
    assert [one.score for one in result.alternatives] == pytest.approx([one.score for one in alone[1:3]], abs=1e-4)
    assert_same_results(lm.generate(SOURCES, n_best=3), lm.generate(SOURCES, paths=3))
    assert lm.generate("Oslo", paths=3)[0].alternatives == ()


def test_the_lengths_of_gaps_compete(lm):
    mask = lm.mask_token
    (result,) = lm.fill(f"Expect {mask}{{1,3}} in {mask}{{2,3}}.", source="Oslo", steps=2, n_best=2, paths=2)
    fixed = [f"Expect {mask * a} in {mask * b}." for a, b in product((1, 2, 3), (2, 3))]
    best = max(lm.fill(fixed, source="Oslo", steps=2, paths=2), key=lambda one: one.score)
    assert (result.text, result.score) == (best.text, pytest.approx(best.score, abs=1e-4))
    assert result.alternatives[0].text.startswith("Expect ") and result.alternatives[0].text != result.text
    for text, message in ((f"{mask}{{0,2}}", "may be empty"), (f"{mask}{{1,20}} a " * 3, "Narrow them")):
        with pytest.raises(pathmlm.InputError, match=message):
            lm.fill(text)


def test_a_text_has_its_start_its_end_and_its_phrases_whatever_its_batch(lm):
    settings = {
        "starts_with": "expect",
        "ends_with": "on monday.",
        "include": ["rain in", "oslo"],
        "lengths": 2,
        "n_best": 2,
    }
    results = lm.generate(SOURCES, steps=3, **settings)
    for text in (one.text for result in results for one in (result, *result.alternatives)):
        assert text.startswith("expect") and text.endswith("on monday.") and "rain in" in text and "oslo" in text
    assert_same_results(results, lm.generate(SOURCES, steps=3, batch_size=1, **settings))


def test_a_phrase_goes_where_the_model_finds_it_likeliest(network):
    layout, lm = network.layout, pathmlm.PathMLM(network)
    for source in SOURCES:
        logp, (a, b) = Plain(network).logp(layout.sources([source])[0], layout.blank(9)), layout.encode(["rain in"])[0]
        at = int((logp[:7, a] + logp[1:8, b]).argmax())
        (result,) = lm.generate(source, length=9, steps=1, include="rain in")
        assert [piece.strip() for piece in result._drawing.paths[0].frames[0].tokens[at : at + 2]] == ["rain", "in"]
        assert result.passes == 2


def test_excluded_words_never_appear_however_many_tokens_they_take(lm):
    for source, free in zip(SOURCES, lm.generate(SOURCES, steps=2), strict=True):
        words = [word.upper() for word in re.findall(r"\w+", free.text)]
        phrase = " ".join(free.text.split()[:2])
        for exclude in (words, [phrase]):
            (result,) = lm.generate(source, steps=2, exclude=exclude)
            assert not any(
                re.search(rf"(?<!\w){re.escape(word)}(?!\w)", result.text, re.IGNORECASE) for word in exclude
            )


def test_constraints_that_cannot_hold_are_refused(network, tiny):
    lm = pathmlm.PathMLM(network)
    for settings, message in (
        ({"include": "light rain", "exclude": "Rain"}, "is excluded"),
        ({"starts_with": "rain in oslo", "length": 4}, "Raise length"),
        ({"include": "☃"}, "cannot write"),
        ({"n_best": 5, "paths": 2}, "fewer candidates"),
    ):
        with pytest.raises(pathmlm.InputError, match=message):
            lm.generate("Oslo", **settings)
    untouched = pathmlm.load(tiny("bert"))
    with pytest.raises(pathmlm.InputError, match="set length"):
        untouched.generate("Oslo", ends_with="rain")
    assert untouched.generate("Oslo", ends_with="rain", length=4)[0].text.endswith("rain")


def test_the_commands(cli, pair_folder, tmp_path):
    lm, texts = pathmlm.load(pair_folder), ["Expect [MASK]{1,3} today", "[MASK] in Oslo", "Sun [MASK]"]
    file = write_rows(
        tmp_path / "in.jsonl", [{"id": i, "text": text, "source": SOURCES[i]} for i, text in enumerate(texts)]
    )
    cli("fill", pair_folder, "--input", file, "--output", "out.jsonl", "--batch_size", 2)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    expected = lm.fill(texts, source=SOURCES[:3])
    assert [(row["id"], row["masked"], row["text"]) for row in rows] == [
        (i, texts[i], expected[i].text) for i in range(3)
    ]
    assert (
        json.loads(cli("fill", pair_folder, "--prompt", texts[0], "--source", SOURCES[0]))["text"] == expected[0].text
    )
    flags = (
        "--prompt",
        "Oslo",
        "--lengths",
        3,
        "--n_best",
        3,
        "--include",
        "rain",
        "--include",
        "sun",
        "--ends_with",
        ".",
    )
    others = json.loads(cli("generate", pair_folder, *flags))["alternatives"]
    assert len(others) == 2 and all(
        "rain" in one["text"] and "sun" in one["text"] and one["score"] < 0 for one in others
    )


@pytest.mark.parametrize("skip", [1, 2, 3])
def test_filling_continues_after_any_row(network, skip):
    texts, settings = ["a [MASK]", "b [MASK]{1,2}", "c [MASK]"], Decoding(batch_size=2, temperature=1)
    whole = list(fill(Executor(network), texts, [""], settings))
    assert list(fill(Executor(network), texts, [""], settings, skip)) == whole[skip:]


@pytest.mark.parametrize("family", ["wordpiece", "byte-level", "sentencepiece"])
@pytest.mark.parametrize("joined", [" $163.99", " -3 degrees", " (in)", " .5", ' "in"', ".", ", at", "'s", "周一"])
def test_a_phrase_is_spaced_from_the_word_before_it_as_people_write_it(family, joined):
    layout = layout_of(family)
    given = GivenTokens(layout, Decoding(starts_with="rain", ends_with=joined.strip()))
    assert layout.codec.decode(given.start + given.end, ()) == "rain" + joined
    assert GivenTokens(layout, Decoding(include=joined.strip())).phrases == [given.end]
