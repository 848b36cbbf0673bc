"""From the files that each data set's makers publish to the rows that pathmlm reads."""

import csv
import io
import json
import random
import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from more_itertools import chunked

Row = dict[str, Any]


def grouped(pairs: Iterable[Row]) -> list[Row]:
    """One row for each source, with all its targets as references."""
    references: dict[str, list[str]] = {}
    for pair in pairs:
        references.setdefault(pair["source"], []).append(pair["target"])
    return [{"source": source, "references": own} for source, own in references.items()]


def disfl(file: str) -> list[Row]:
    return [
        {"source": row["disfluent"].strip(), "target": row["original"].strip()} for row in json.loads(file).values()
    ]


def e2e(table: str) -> list[Row]:
    return [{"source": row["mr"], "target": row["ref"]} for row in csv.DictReader(io.StringIO(table, newline=""))]


def webnlg(xml: bytes) -> Iterator[list[Row]]:
    """Each entry's pairs. A source is `subject | predicate | object ; ...`, in plain words."""
    for entry in ElementTree.fromstring(xml).iter("entry"):
        triples = []
        for triple in entry.iterfind("modifiedtripleset/mtriple"):
            subject, predicate, value = (part.replace("_", " ").strip('" ') for part in triple.text.split(" | ", 2))
            triples.append(f"{subject} | {re.sub('(?<=[a-z])(?=[A-Z])', ' ', predicate).lower()} | {value}")
        texts = [" ".join(text.text.split()) for text in entry.iterfind("lex/text") if text.text]
        yield [{"source": " ; ".join(triples), "target": text} for text in texts]


def parallel(sources: str, targets: str) -> list[Row]:
    lines = zip(sources.strip().split("\n"), targets.strip().split("\n"), strict=True)
    return [{"source": source.strip(), "target": target.strip()} for source, target in lines]


def squad(file: str) -> list[Row]:
    """With the hub's columns."""
    return [
        {"id": asked["id"], "title": article["title"], "context": paragraph["context"], "question": asked["question"]}
        | {"answers": {key: [answer[key] for answer in asked["answers"]] for key in ("text", "answer_start")}}
        for article in json.loads(file)["data"]
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]


def question_generation(row: Row) -> Row:
    """From a row of SQuAD: the first answer and the sentence that holds it, to the question."""
    context, answer, start = row["context"], row["answers"]["text"][0], row["answers"]["answer_start"][0]
    breaks = [0, *(found.end() for found in re.finditer(r"(?<=[a-z\d)][.!?]) +(?=[A-Z])", context)), len(context)]
    sentence = context[max(b for b in breaks if b <= start) : min(b for b in breaks if b >= start + len(answer))]
    return {"source": f"answer: {answer} context: {sentence.strip()}", "target": row["question"].strip()}


def lettered(row: Row) -> Row:
    """A row of CommonsenseQA or QASC."""
    choices = row["choices"]
    return {"question": row["question"], "choices": choices["text"], "answer": choices["label"].index(row["answerKey"])}


def dream(file: str) -> list[Row]:
    return [
        {"question": one["question"], "choices": one["choice"], "answer": one["choice"].index(one["answer"])}
        | {"context": "\n".join(turns)}
        for turns, questions, _ in json.loads(file)
        for one in questions
    ]


def yes_or_no(question: str, answer: object) -> Row:
    return {"question": question, "choices": ["no", "yes"], "answer": int(str(answer).lower() in ("true", "yes"))}


def comve(table: str) -> list[Row]:
    """A sensible and a senseless statement, in random order."""
    rng, rows = random.Random(0), csv.DictReader(io.StringIO(table, newline=""))
    pairs = ((row["Correct Statement"], row["Incorrect Statement"]) for row in rows)
    shuffled = ((pair[0], rng.sample(pair, 2)) for pair in pairs if pair[0] != pair[1])
    return [{"question": "Which makes sense?", "choices": own, "answer": own.index(right)} for right, own in shuffled]


def e_care(row: Row) -> Row:
    question = f"{row['premise']} What is the {row['ask-for']}?"
    return {"question": question, "choices": [row["hypothesis1"], row["hypothesis2"]], "answer": int(row["label"])}


def dpr(file: str) -> list[Row]:
    """The pronoun becomes `_`. A sentence that holds it twice is dropped."""
    rows = []
    for sentence, pronoun, candidates, answer in chunked(filter(None, map(str.strip, file.splitlines())), 4):
        question, count = re.subn(rf"\b{re.escape(pronoun)}\b", "_", sentence)
        choices = [one.strip() for one in candidates.split(",")]
        if count == 1 and answer in choices:
            rows.append({"question": question, "choices": choices, "answer": choices.index(answer)})
    return rows


def scitldr(row: Row) -> list[Row]:
    source = " ".join(" ".join(row["source"]).split())
    return [{"source": source, "target": " ".join(target.split())} for target in row["target"]]
