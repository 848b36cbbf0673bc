"""The diversity of Gibbs samples from BERT-base and of top-k samples from GPT-2, against WikiText-2's test sentences.

python benchmarks/gibbs.py --data_dir DATA [--samples 100] [--iterations 500]
"""

import argparse
import re
from pathlib import Path

import torch
import transformers
from tables import header, row

import pathmlm
from pathmlm.data.records import read_records
from pathmlm.evaluation import diversity

LENGTH = 40


def words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=500)
    options = parser.parse_args()
    paragraphs = (record.cells["text"] for record in read_records(str(options.data_dir / "wikitext2/test.jsonl")))
    references = [
        words(sentence) for text in paragraphs for sentence in re.split(r"(?<=\.) ", text) if sentence.strip()
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    torch.manual_seed(0)
    drawn = gpt2.generate(do_sample=True, top_k=100, max_new_tokens=LENGTH, num_return_sequences=options.samples)
    bert = pathmlm.load("google-bert/bert-base-cased")
    sampled = bert.generate([""] * options.samples, method="gibbs", length=LENGTH, iterations=options.iterations)
    systems = {"BERT-base": [r.text for r in sampled], "GPT-2": tokenizer.batch_decode(drawn, skip_special_tokens=True)}
    header("Samples", "Self-BLEU", "BLEU", "Unique 2-grams, %", "3-grams", "4-grams", "Perplexity under GPT-2")
    for name, texts in systems.items():
        split = [words(text) for text in texts]
        figures = [diversity.self_bleu(split), diversity.reference_bleu(split, references)]
        figures += [diversity.unique_ngrams(split, references, n) for n in (2, 3, 4)]
        row(name, *(f"{figure:.1f}" for figure in (*figures, diversity.perplexity(texts, gpt2, tokenizer))))
