"""Questions whose options complete a text in place, as those of WinoGrande, COPA and HellaSwag do.

python data/make_stories.py DATA
"""

import argparse
import json
import random
import re
from collections.abc import Iterator
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from typing import Any

from pathmlm.data.readers.shards import read_records

Row = dict[str, Any]
LINKS = {"cause": "because", "effect": "therefore"}
NOUN = r"(?<=\b[Tt]he )[A-Za-z]{3,}(?= (?:is|was|are|were|of|in|on|to|and|as|by|for|with|has|had)\b|[.,])"


def read(file: Path) -> Iterator[Row]:
    return (record.cells for record in read_records(str(file)))


def pronouns(data: Path) -> Iterator[Row]:
    """DPR's sentences, with each candidate in the blank."""
    for row in read(data / "questions/dpr.jsonl.gz"):
        before, _, after = row["question"].partition("_")
        choices = [re.sub(r"^(The|An?) ", lambda article: article[0].lower(), one) + after for one in row["choices"]]
        if before.strip():
            yield {"story": before, "choices": choices, "answer": row["answer"]}


def causes(data: Path) -> Iterator[Row]:
    """e-CARE's premises, each joined to its options by a conjunction."""
    for row in read(data / "questions/e_care.jsonl.gz"):
        premise, _, asked = row["question"].rpartition(" What is the ")
        choices = [one[:1].lower() + one[1:] for one in row["choices"]]
        yield {
            "story": f"{premise.rstrip('.')} {LINKS[asked.rstrip('?')]}",
            "choices": choices,
            "answer": row["answer"],
        }


def cloze(data: Path) -> Iterator[Row]:
    """From plain text: a noun that returns within two sentences competes with another one (Kocijan et al. 2019)."""
    draw = random.Random(0)
    for paragraph in sorted({row["context"] for file in data.glob("squad/*.jsonl*") for row in read(file)}):
        for text in map(" ".join, pairwise(re.split(r"(?<=\.) ", paragraph))):
            seen: set[str] = set()
            for noun in re.finditer(NOUN, text):
                rest, others = re.split(r"(?<=[.,])", text[noun.end() :])[0], sorted(seen - {noun[0]})
                if noun[0] in seen and others and noun.start() < 400:
                    choices = [noun[0] + rest, draw.choice(others) + rest]
                    yield {"story": text[: noun.start()], "choices": choices, "answer": 0}
                seen.add(noun[0])


def piqa_whole(data: Path) -> Iterator[Row]:
    """This and the rest are to choose a form on: a task's training rows, which no model trains on."""
    for row in read(data / "piqa/train.jsonl"):
        story = f"Question: {row['goal']}\nAnswer:"
        yield {"story": story, "choices": [row["sol1"], row["sol2"]], "answer": row["label"]}


def piqa_difference(data: Path) -> Iterator[Row]:
    """The words that both solutions begin with go into the story."""
    for row in piqa_whole(data):
        options = [one.split() for one in row["choices"]]
        shared = commonprefix([words[:-1] for words in options])  # noqa: RUF071 (these are no paths)
        choices = [" ".join(words[len(shared) :]) for words in options]
        yield row | {"story": " ".join([row["story"], *shared]), "choices": choices}


def winogrande_in_place(data: Path) -> Iterator[Row]:
    for row in winogrande_blank(data):
        before, _, after = row["story"].partition("_")
        yield row | {"story": before, "choices": [one + after for one in row["choices"]]}


def winogrande_blank(data: Path) -> Iterator[Row]:
    for row in read(data / "winogrande/train.jsonl"):
        yield {"story": row["sentence"], "choices": [row["option1"], row["option2"]], "answer": int(row["answer"]) - 1}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/stories"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for stories in (pronouns, causes, cloze, piqa_whole, piqa_difference, winogrande_in_place, winogrande_blank):
        lines = [json.dumps(row) for row in stories(options.data_dir)]
        (file := options.output / f"{stories.__name__}.jsonl").write_text("\n".join(lines), encoding="utf-8")
        print(f"{file}: {len(lines):,} questions")
