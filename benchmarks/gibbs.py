"""The diversity of Gibbs samples from BERT-base and of top-k samples from GPT-2, against WikiText-2's test sentences.

python benchmarks/gibbs.py --data_dir DATA [--samples 100] [--iterations 500] [--precision fp32] [--texts FILE]
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
import torch
import transformers
from common import diversity
from common.tables import header, row

import pathmlm
from pathmlm.data.readers.shards import read_records
from pathmlm.files import write_text

LENGTH, GROUPS = 40, 10


def words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def from_bert(samples: int, iterations: int, precision: str) -> list[str]:
    """Kept on disk, since they take long."""
    file = Path(f"runs/outputs/gibbs-{samples}-{iterations}-{precision}.json")
    if not file.exists():
        bert = pathmlm.load("google-bert/bert-base-cased", precision=precision)
        results = bert.generate([""] * samples, method="gibbs", length=LENGTH, iterations=iterations)
        write_text(file, json.dumps([result.text for result in results]))
    return json.loads(file.read_text())


def figures(texts: list[str], references: list[list[str]]) -> list[float]:
    split = [words(text) for text in texts]
    unique = [diversity.unique_ngrams(split, references, n) for n in (2, 3, 4)]
    return [diversity.self_bleu(split), diversity.reference_bleu(split, references), *unique]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=500)
    parser.add_argument("--precision", default="fp32", help="Of BERT.")
    parser.add_argument("--texts", help="An output file of `pathmlm generate`, to measure in place of BERT's samples.")
    options = parser.parse_args()
    paragraphs = (record.cells["text"] for record in read_records(str(options.data_dir / "wikitext2/test.jsonl")))
    references = [
        words(sentence) for text in paragraphs for sentence in re.split(r"(?<=\.) ", text) if sentence.strip()
    ]
    if options.texts:
        ours = [record.cells["text"] for record in read_records(options.texts)]
    else:
        ours = from_bert(options.samples, options.iterations, options.precision)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    torch.manual_seed(0)
    drawn = gpt2.generate(do_sample=True, top_k=100, max_new_tokens=LENGTH, num_return_sequences=len(ours))
    systems = {options.texts or "BERT-base": ours, "GPT-2": tokenizer.batch_decode(drawn, skip_special_tokens=True)}
    header("Samples", "Self-BLEU", "BLEU", "Unique 2-grams, %", "3-grams", "4-grams", "Perplexity under GPT-2")
    for name, texts in systems.items():
        # A jackknife: a bootstrap would repeat samples, which self-BLEU counts as copies.
        rests = [[text for i, text in enumerate(texts) if i % GROUPS != group] for group in range(GROUPS)]
        tokens = {text: len(tokenizer(text).input_ids) for text in texts}
        loss = {text: np.log(diversity.perplexity([text], gpt2, tokenizer)) if tokens[text] else 0 for text in texts}
        whole, *parts = (
            [*figures(some, references), np.exp(np.average([loss[t] for t in some], weights=[tokens[t] for t in some]))]
            for some in (texts, *rests)
        )
        errors = np.std(parts, axis=0) * (GROUPS - 1) ** 0.5
        row(name, *(f"{figure:.1f} ± {error:.1f}" for figure, error in zip(whole, errors, strict=True)))
