import pytest

from pathmlm import InputError, PathMLM
from pathmlm.model.io.folder import load_network
from tests.tiny import SOURCES, Plain, as_suffix_model, text_in


def plain_beam(network, prompt, tokens, width):
    """Samuel's method, one sequence at a time."""
    tokenizer, plain = network.layout.tokenizer, Plain(network)
    source, beam = tokenizer(prompt).input_ids[:-1], [((), 0.0)]
    for _ in range(tokens):
        grown = [text for text in beam if tokenizer.sep_token_id in text[0]]
        for ids, total in set(beam) - set(grown):
            logp = plain.logp(source, [*ids, *[tokenizer.mask_token_id] * 3, tokenizer.sep_token_id])[len(ids)]
            banned = set(tokenizer.all_special_ids) - {tokenizer.sep_token_id}
            grown += [((*ids, t), total + value) for t, value in enumerate(logp.tolist()) if t not in banned]
        beam = sorted(grown, key=lambda text: -text[1])[:width]
    ids, total = max(beam, key=lambda text: text[1] / len(text[0]))
    return text_in(network.layout, ids), pytest.approx(total / len(ids), abs=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("eager_to_end", [0, 4])
def test_an_untouched_model_writes_from_left_to_right(tiny, architecture, beams, eager_to_end):
    network = load_network(tiny(architecture))
    network.backbone.get_output_embeddings().bias.data[network.layout.sep_id] = eager_to_end
    results = PathMLM(network).generate(SOURCES, max_tokens=5, beams=beams)
    assert [(r.text, r.score) for r in results] == [plain_beam(network, source, 5, beams) for source in SOURCES]


def test_a_stop_string_ends_the_text_and_the_work(tiny):
    lm = PathMLM(load_network(tiny("bert")))
    (whole,) = lm.generate("Oslo", max_tokens=12, temperature=2)
    stop = " " + whole.text.split()[2]
    (cut,) = lm.generate("Oslo", max_tokens=12, temperature=2, stop=stop)
    assert cut.text == whole.text[: whole.text.index(stop)] and cut.passes < whole.passes == 12


def test_a_tokenizer_without_a_newline_gets_a_literal_one(tiny):
    wordpiece, byte_level = (PathMLM(load_network(tiny(name))) for name in ("bert", "roberta"))
    assert wordpiece.generate("a\nb") == wordpiece.generate("a\\n b") != wordpiece.generate("a b")
    assert byte_level.generate("a\nb") != byte_level.generate("a\\n b")


def test_each_block_is_a_search_after_the_blocks_before(tiny):
    network = as_suffix_model(tiny("bert"))
    words = [i for token, i in network.layout.tokenizer.get_vocab().items() if token.isalpha()]
    network.backbone.get_output_embeddings().bias.data[words] = 30  # whole words, which survive being spelt
    lm, search = PathMLM(network), {"steps": 2, "paths": 2}
    (first,) = lm.generate("Oslo", length=4, **search)
    (second,) = lm.generate(f"Oslo {first.text}", length=3, **search)
    (both,) = lm.generate("Oslo", block=4, max_tokens=7, **search)
    assert (both.text, both.passes) == (f"{first.text} {second.text}", first.passes + second.passes)
    assert both.score == pytest.approx((4 * first.score + 3 * second.score) / 7, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"top_k": 5}, {"method": "left_to_right", "top_p": 0.9}, {"method": "gibbs", "length": 5, "iterations": 8}],
)
def test_samples_do_not_depend_on_the_batch(tiny, options):
    lm, options = (
        PathMLM(as_suffix_model(tiny("roberta"))),
        options if "length" in options else options | {"max_tokens": 20},
    )
    assert [r.text for r in lm.generate(SOURCES, **options)] == [lm.generate(s, **options)[0].text for s in SOURCES]


@pytest.mark.parametrize("sites", ["random_site", "sequential", "parallel"])
def test_gibbs_leaves_no_mask_and_ends_on_the_top_k(tiny, sites):
    network = load_network(tiny("bert"))
    network.backbone.get_output_embeddings().bias.data[network.layout.encode(["rain"])[0][0]] = 12
    options = {"method": "gibbs", "sites": sites, "length": 4, "temperature": 50}
    assert {r.text for r in PathMLM(network).generate([""] * 3, iterations=80, top_k=1, **options)} == {
        "rain rain rain rain"
    }
    short = PathMLM(network).generate([""] * 3, iterations=1, **options)
    assert len({r.text for r in short}) == 3 and all(r.passes == (1 if sites == "parallel" else 4) for r in short)


def test_a_method_refuses_what_it_cannot_use(tiny, network):
    untouched = PathMLM(load_network(tiny("bert")))
    for lm, options, message in (
        (untouched, {"steps": 4}, "set length"),
        (untouched, {"method": "blocks"}, "prefix_suffix"),
        (untouched, {"max_tokens": 64}, "does not fit"),
        (PathMLM(network), {"method": "gibbs"}, "trained on pairs"),
    ):
        with pytest.raises(InputError, match=message):
            lm.generate("Oslo", **options)
