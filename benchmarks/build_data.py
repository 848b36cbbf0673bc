"""Builds the benchmarks' DATA folder from the public sources. Each set stays under its makers' terms.

python benchmarks/build_data.py DATA [--only e2e_nlg,webnlg,disfl_qa,multi30k,squad,scitldr,wikitext2,tasks,questions]

A file that exists is left as it is.
"""

import argparse
import gzip
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from urllib.request import urlopen

from common import conversions
from common.conversions import Row, grouped
from datasets import load_dataset
from lm_eval.tasks import TaskManager

from pathmlm.evaluation.harness.tasks import FOLDERS
from pathmlm.files import atomic

Files = Iterator[tuple[str, Iterable[Row]]]

TASKS = "arc_easy", "arc_challenge", "openbookqa", "piqa", "sciq", "winogrande", "boolq", "copa", "social_iqa"
TASKS += "race", "hellaswag", "logiqa", "truthfulqa_mc1"
COMVE = "wangcunxiang/SemEval2020-Task4-Commonsense-Validation-and-Explanation"


def download(url: str) -> bytes:
    with urlopen(url, timeout=120) as response:
        return response.read()


def github(repository: str, commit: str, path: str) -> str:
    content = download(f"https://raw.githubusercontent.com/{repository}/{commit}/{path}")
    return (gzip.decompress(content) if path.endswith(".gz") else content).decode("utf-8-sig")


def lines(*place: str) -> list[Row]:
    return [json.loads(line) for line in github(*place).split("\n") if line.strip()]


def e2e_nlg() -> Files:
    train, dev, test = (
        conversions.e2e(github("tuetschek/e2e-dataset", "HEAD", f"{name}.csv"))
        for name in ("trainset", "devset", "testset_w_refs")
    )
    yield "e2e_nlg/train.jsonl.gz", train
    yield "e2e_nlg/validation.jsonl", grouped(dev)
    yield "e2e_nlg/test_sources.jsonl", [{"source": row["source"]} for row in grouped(test)]


def webnlg() -> Files:
    archive = zipfile.ZipFile(io.BytesIO(download("https://github.com/ThiagoCF05/webnlg/archive/711a8ca.zip")))

    def entries(split: str) -> list[list[Row]]:
        names = sorted(
            name for name in archive.namelist() if f"/data/v1.5/en/{split}/" in name and name.endswith(".xml")
        )
        return [pairs for name in names for pairs in conversions.webnlg(archive.read(name)) if pairs]

    yield "webnlg/train.jsonl.gz", chain.from_iterable(entries("train"))
    yield "webnlg/validation.jsonl", chain.from_iterable(map(grouped, entries("dev")))
    yield "webnlg/test_sources.jsonl", [{"source": pairs[0]["source"]} for pairs in entries("test")]


def disfl_qa() -> Files:
    train, dev, test = (
        conversions.disfl(github("google-research-datasets/Disfl-QA", "1f0c161", f"{split}.json"))
        for split in ("train", "dev", "test")
    )
    yield "disfl_qa/train.jsonl", train
    yield "disfl_qa/validation.jsonl", [{"source": row["source"], "references": [row["target"]]} for row in dev]
    yield "disfl_qa/test_sources.jsonl", [{"source": row["source"]} for row in test]


def multi30k() -> Files:
    train, validation = (
        conversions.parallel(
            *(github("multi30k/dataset", "a3d2e0d", f"data/task1/raw/{split}.{side}.gz") for side in ("de", "en"))
        )
        for split in ("train", "val")
    )
    yield "multi30k/train.jsonl.gz", train
    yield "multi30k/validation.jsonl", grouped(validation)


def squad() -> Files:
    train = conversions.squad(github("tomhosking/squad-du-split", "HEAD", "test-v1.1.json"))
    validation = list(load_dataset("rajpurkar/squad", split="validation"))
    every_second = list(dict.fromkeys(row["title"] for row in validation))[::2]
    yield "squad/train.jsonl.gz", train
    yield "squad/validation.jsonl.gz", validation
    yield "squad_qg/train.jsonl.gz", map(conversions.question_generation, train)
    chosen = (conversions.question_generation(row) for row in validation if row["title"] in every_second)
    yield "squad_qg/validation.jsonl", grouped(chosen)


def scitldr() -> Files:
    train, dev = (
        [pair for row in lines("allenai/scitldr", "HEAD", path) for pair in conversions.scitldr(row)]
        for path in ("SciTLDR-Data/SciTLDR-A/train.jsonl", "SciTLDR-Data/SciTLDR-A/dev.jsonl")
    )
    yield "scitldr/train.jsonl", train
    yield "scitldr/validation.jsonl", grouped(dev)


def wikitext2() -> Files:
    for split, rows in load_dataset("Salesforce/wikitext", "wikitext-2-v1").items():
        yield f"wikitext2/{split}.jsonl" + ".gz" * (split == "train"), rows


def tasks() -> Files:
    """The hub sets that the harness's own definitions name."""
    index = TaskManager().task_index
    for task in TASKS:
        for split, rows in load_dataset(index[task].cfg["dataset_path"], index[task].cfg.get("dataset_name")).items():
            yield f"{FOLDERS.get(task, task)}/{split}.jsonl", rows


def questions() -> Files:
    """Without those that an evaluation set asks word for word."""

    strategy = (
        github("eladsegal/strategyqa", "1ba1e97", f"data/strategyqa/{split}.json") for split in ("train", "dev")
    )
    sets = {
        "commonsense_qa": map(conversions.lettered, load_dataset("tau/commonsense_qa", split="train")),
        "qasc": map(conversions.lettered, load_dataset("allenai/qasc", split="train")),
        "dream": conversions.dream(github("nlpdata/dream", "bb64644", "data/train.json")),
        "strategy_qa": [
            conversions.yes_or_no(r["question"], r["answer"]) for file in strategy for r in json.loads(file)
        ],
        "commonsense_qa2": [
            conversions.yes_or_no(r["question"], r["answer"])
            for r in lines("allenai/csqa2", "3f57a4a", "dataset/CSQA2_train.json.gz")
        ],
        "creak": [
            conversions.yes_or_no(r["sentence"], r["label"])
            for r in lines("yasumasaonoe/creak", "5e892b2", "data/creak/train.json")
        ],
        "comve": conversions.comve(github(COMVE, "c55b1a9", "ALL%20data/train.csv")),
        "e_care": map(
            conversions.e_care, lines("Waste-Wood/e-CARE", "c3b5264", "dataset/Causal_Reasoning/train.jsonl")
        ),
        "dpr": conversions.dpr(github("vid-koci/bert-commonsense", "72486e3", "data/train.c.txt")),
    }
    evaluated = (row for name, rows in tasks() if "train" not in name for row in rows)
    asked = {
        row[key].strip().lower() for row in evaluated for key in ("question", "question_stem", "goal") if key in row
    }
    for name, rows in sets.items():
        yield f"questions/{name}.jsonl.gz", (row for row in rows if row["question"].strip().lower() not in asked)


def build(files: Files, folder: Path) -> None:
    for name, rows in files:
        if not (folder / name).exists():
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
            with atomic(folder / name) as scratch:
                scratch.write_bytes(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)
            print(folder / name, content.count(b"\n"), "rows")


if __name__ == "__main__":
    every = e2e_nlg, webnlg, disfl_qa, multi30k, squad, scitldr, wikitext2, tasks, questions
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(parts))
    options = parser.parse_args()
    if unknown := set(options.only) - parts.keys():
        parser.error(f"--only takes {', '.join(parts)}, and not {', '.join(unknown)}.")
    for name in options.only:
        build(parts[name](), options.folder)
