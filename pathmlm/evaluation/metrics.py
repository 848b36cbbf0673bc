"""BLEU, chrF and ROUGE against one or several references, on a scale of 0 to 100.

BLEU and chrF are sacreBLEU's, and ROUGE is Google's rouge-score. torchmetrics' BLEU breaks a tie between two reference
lengths otherwise, and its `rougeLsum` needs a download.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, zip_longest
from types import SimpleNamespace

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer
from sacrebleu.metrics import BLEU, CHRF

from pathmlm import plugins
from pathmlm.decoding.similarity import usual_tokenizer
from pathmlm.errors import InputError, RowCount, first_line, unknown
from pathmlm.evaluation.faults import FAULT_METRICS
from pathmlm.randomness import rng_at
from pathmlm.text.languages import is_mostly_latin, sentences, suits_english_rules, words

log = logging.getLogger(__name__)

References = Sequence[Sequence[str]]
ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
OVERLAP_METRICS = ("bleu", "bleu_lowercase", "chrf", *ROUGES)
GENERATION_METRICS = (*OVERLAP_METRICS, *FAULT_METRICS)
STEMMER = SimpleNamespace(tokenize=lru_cache(2**14)(DefaultTokenizer(use_stemmer=True).tokenize))
BLEUS = {"bleu": False, "bleu_lowercase": True}


def generation_metrics(
    texts: Sequence[str],
    references: References,
    errors: bool = True,
    tokenizer: str | None = None,
    sources: Sequence[str] = (),
) -> dict[str, float]:
    """All metrics; those ending in `_stderr` are bootstrap standard errors over rows. `tokenizer` is BLEU's."""
    tokenizer, found = bleu_tokenizer(references, tokenizer), {}
    _warn_of_unsplit_rows(references, tokenizer)
    for name in GENERATION_METRICS:
        metric = metric_of_rows(name, texts, references, sources, tokenizer)
        found[name] = metric(np.arange(len(texts)))
        if errors:
            found[f"{name}_stderr"] = float(np.std([metric(rows) for rows in resamples(len(texts))]))
    return found


def row_scores(texts: Sequence[str], references: References, tokenizer: str | None = None) -> list[dict[str, float]]:
    """Each text's own: smoothed sentence BLEU, chrF and ROUGE-L."""
    counts, chrf = bleu_counts(texts, references, False, tokenizer), CHRF()
    rows = zip(texts, references, counts, rouge_scores(texts, references, "rougeL").tolist(), strict=True)
    return [
        {"bleu": corpus_bleu(own, True), "chrf": chrf.sentence_score(text, others).score, "rougeL": rouge}
        for text, others, own, rouge in rows
    ]


def metric_of_rows(
    name: str, texts: Sequence[str], references: References, sources: Sequence[str], tokenizer: str | None = None
) -> Callable[[np.ndarray], float]:
    """One of `GENERATION_METRICS`, as a quick function of the rows that a bootstrap draws."""
    if name in BLEUS:
        counts, short = bleu_counts(texts, references, BLEUS[name], tokenizer), _are_short(references)
        return lambda rows: corpus_bleu(counts[rows].sum(0), short)
    if name == "chrf":
        chrf = CHRF()
        counts = np.array(chrf._extract_corpus_statistics(texts, list(zip_longest(*references))))
        return lambda rows: chrf._compute_score_from_stats(counts[rows].sum(0).tolist()).score
    if name in ROUGES:
        scores = rouge_scores(texts, references, name)
    else:
        each = zip_longest(texts, references, sources, fillvalue="")
        scores = np.array([100.0 * FAULT_METRICS[name](*row) for row in each])
    return lambda rows: float(scores[rows].mean())


def own_metrics(names: Sequence[str], setting: str) -> dict[str, plugins.Metric]:
    """A user's metrics, each under its function's name. One may take the place of a fault metric."""
    found: dict[str, plugins.Metric] = {
        name.replace(":", ".").rpartition(".")[2]: plugins.find(setting, name, ()).number for name in names
    }
    if len(found) < len(names) or found.keys() & {*OVERLAP_METRICS, "name", "passes", "rows", "seconds", "steps"}:
        raise InputError(f"in {setting}, a function has the name of another metric or column. Rename it.")
    return found


def signatures(references: References, tokenizer: str | None = None) -> dict[str, str]:
    """How `generation_metrics` computes each metric on these references. Figures compare only where these are equal."""
    tokenizer, streams = bleu_tokenizer(references, tokenizer), list(zip_longest(*references))
    bleu = partial(BLEU, tokenize=tokenizer, effective_order=_are_short(references), references=streams)
    found = {name: str(bleu(lowercase=lowercase).get_signature()) for name, lowercase in BLEUS.items()}
    found["chrf"] = str(CHRF(references=streams).get_signature())
    english = _english_rows(references)
    rules = "a-z|stem:porter" if all(english) else "mixed|stem:mixed" if any(english) else "unicode|stem:no"
    return found | {"rouge": f"words:{rules}"}


def bleu_tokenizer(references: References, name: str | None = None) -> str:
    """The name of a sacreBLEU tokeniser that is known to load: the given one, or the one that suits the references."""
    if name is None:
        return usual_tokenizer(chain.from_iterable(references))
    if name not in BLEU.TOKENIZERS:
        raise InputError(unknown("BLEU tokeniser", name, list(BLEU.TOKENIZERS)))
    try:
        BLEU(tokenize=name)
    except (ImportError, RuntimeError, OSError) as error:
        needs = f"pip install 'sacrebleu[{name[:2]}]'" if name.endswith("mecab") else "sentencepiece and a download"
        raise InputError(
            f"cannot load the BLEU tokeniser '{name}': {first_line(error)} It needs {needs}; 'char' needs nothing."
        ) from error
    return name


def resamples(rows: int, count: int = 1000) -> Iterator[np.ndarray]:
    """`count` times [rows] bootstrap indices. They are always the same, so comparisons of two systems are paired."""
    rng = rng_at("bootstrap")
    return (rng.integers(rows, size=rows, dtype=np.int32) for _ in range(count))


def bleu_counts(
    texts: Sequence[str], references: References, lowercase: bool = True, tokenizer: str | None = None
) -> np.ndarray:
    """[rows, 10] counts that add up over rows: matched and total 1- to 4-grams, the text's and the reference length."""
    metric = BLEU(lowercase=lowercase, effective_order=True, tokenize=tokenizer or bleu_tokenizer(references))
    scores = (metric.sentence_score(text, own) for text, own in zip(texts, references, strict=True))
    return np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores])


def corpus_bleu(counts: np.ndarray, effective_order: bool = False) -> float:
    """BLEU from summed `bleu_counts`. With `effective_order`, n-grams that are longer than every text do not count."""
    *ngrams, length, reference_length = counts.tolist()
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, "exp", None, effective_order).score


def rouge_scores(texts: Sequence[str], references: References, name: str) -> np.ndarray:
    """[rows] F-measures, each against the row's best reference.

    ROUGE's own rules keep only a to z and digits, and stem them as English. Other languages get `words` instead.
    """
    scorers = RougeScorer([name], tokenizer=SimpleNamespace(tokenize=words)), RougeScorer([name], tokenizer=STEMMER)
    lines = (lambda text: "\n".join(sentences(text))) if name == "rougeLsum" else str
    rows = zip(texts, references, _english_rows(references), strict=True)
    found = (scorers[english].score_multi(list(map(lines, own)), lines(text)) for text, own, english in rows)
    return np.array([100.0 * one[name].fmeasure for one in found])


def _english_rows(references: References) -> list[bool]:
    """Among English rows, those in another script or with no word at all are told apart."""
    english = suits_english_rules(chain.from_iterable(references))
    return [english and all(map(_has_english_letters, own)) for own in references]


def _has_english_letters(text: str) -> bool:
    return any(character.isascii() and character.isalnum() for character in text) and is_mostly_latin([text])


def _are_short(references: References) -> bool:
    """Whether right outputs may have no 4-gram at all, which plain BLEU scores as 0."""
    split = BLEU(tokenize=bleu_tokenizer(references)).tokenizer
    return all(any(len(split(reference).split()) < 4 for reference in own) for own in references)


def _warn_of_unsplit_rows(references: References, tokenizer: str) -> None:
    if tokenizer not in ("13a", "intl", "none", "zh"):
        return
    suited = ("13a", "zh") if tokenizer == "zh" else ("13a",)
    if unsplit := RowCount(usual_tokenizer(own) not in suited for own in references):
        log.warning(
            "The references of %s are in a script with no spaces, which BLEU's tokeniser '%s' does not split into "
            "words. Trust chrF, or choose the tokeniser 'char'.",
            unsplit,
            tokenizer,
        )
