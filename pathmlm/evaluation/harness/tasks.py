"""Running the harness's tasks, with their data from the hub, from a folder or from a user's file."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import datasets
import lm_eval
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager
from lm_eval.utils import handle_non_serializable

from pathmlm.data.readers.shards import read_records
from pathmlm.data.schema.columns import QuestionColumns
from pathmlm.data.schema.questions import read_questions
from pathmlm.errors import InputError, first_line, refuse, unknown
from pathmlm.evaluation.harness.isolation import as_the_only_rank
from pathmlm.evaluation.harness.questions import OtherQuestions, identity, task_definition

log = logging.getLogger(__name__)

FOLDERS = {"truthfulqa_mc1": "truthfulqa_mc", "truthfulqa_mc2": "truthfulqa_mc"}
"""The tasks whose data folder does not have their own name."""

SUITES = {
    "reasoning": (
        *("arc_easy", "arc_challenge", "boolq", "piqa", "social_iqa", "winogrande"),
        *("race", "sciq", "logiqa", "hellaswag", "truthfulqa_mc1"),
    )
}


class Tasks:
    """Tasks with their data loaded, so that every mistake is found before a model runs."""

    def __init__(
        self, names: Sequence[str], data_dir: Path | None, shots: int | None, manager: TaskManager | None = None
    ) -> None:
        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        datasets.disable_progress_bars()
        self.manager, self.shots = manager or TaskManager(), shots
        self.suites = {name: SUITES[name] for name in names if name in SUITES}
        names = list(dict.fromkeys(task for name in names for task in SUITES.get(name, [name])))
        known = [*self.manager.all_tasks, *SUITES]
        refuse(unknown("task", name, known) for name in names if name not in known)
        if data_dir is not None and not data_dir.is_dir():
            raise InputError(f"no such folder: {data_dir}. Check --data_dir.")
        self.loaded = [item for name in names for item in self._load(name, data_dir)]

    @classmethod
    def named(cls, names: Sequence[str], data_dir: Path | None, shots: int | None, include_path: Path | None) -> Self:
        """Among the harness's own, and those that the YAML files in the folder `include_path` define."""
        if include_path and not (include_path.is_dir() and any(include_path.rglob("*.yaml"))):
            raise InputError(f"{include_path} is not a folder with .yaml files of tasks. Check --include_path.")
        return cls(names, data_dir, shots, TaskManager(include_path=include_path) if include_path else None)

    @classmethod
    def of_file(cls, name: str, columns: QuestionColumns, examples: str | None, shots: int | None) -> Self:
        """A task named `questions`, with its few-shot examples from a second file."""
        splits = {"test": read_questions(name, columns)}
        if bool(shots) != bool(examples):
            raise InputError("few-shot prompts for a file need both --examples FILE and --shots N.")
        if examples and shots:
            splits["train"] = read_questions(examples, columns, "train")
            counts = Counter(map(identity, splits["train"]))
            others = len(splits["train"]) - max(counts[identity(question)] for question in splits["test"])
            if others < shots or splits["train"][0].keys() != splits["test"][0].keys():
                raise InputError(f"{examples} must hold at least {shots} other questions of the same kind as {name}.")
        tasks = cls([], None, shots, TaskManager(include_defaults=False))
        data = _Loaded({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})
        own = {"task": "questions", "custom_dataset": data, "test_split": "test", "fewshot_split": examples and "train"}
        tasks.loaded = list(tasks.manager.load([own | task_definition(splits["test"])])["tasks"].values())
        for task in tasks.loaded if examples else []:
            # Only where both splits have one name does the harness tell its sampler which question is asked.
            task.sampler, task.fewshot_cfg.split = OtherQuestions(splits["train"]), "test"
        return tasks

    def kinds(self) -> set[str]:
        """The tasks' output types, such as multiple_choice."""
        return {task.get_config("output_type") for task in self.manager.load(self.loaded)["tasks"].values()}

    def evaluate(self, model: LM, limit: int | None) -> dict[str, Any]:
        """The harness's own result format, with a short record of each question under `samples`."""
        with as_the_only_rank():
            results = lm_eval.simple_evaluate(
                model,
                tasks=self.loaded,
                task_manager=self.manager,
                num_fewshot=self.shots,
                limit=limit,
                bootstrap_iters=1000,
            )
        results["samples"] = {
            task: [
                {key: sample[key] for key in ("doc_id", "target", "filter", "filtered_resps", *sample["metrics"])}
                | {"question": sample["doc"], "prompt": sample["arguments"][0][0]}
                for sample in samples
            ]
            for task, samples in results["samples"].items()
        }
        for suite, members in self.suites.items():
            values, errors = (
                [results["results"][task][key] for task in members] for key in ("acc,none", "acc_stderr,none")
            )
            error = sum(e**2 for e in errors) ** 0.5 / len(errors) if "N/A" not in errors else "N/A"
            results["results"][suite] = {"acc,none": sum(values) / len(values), "acc_stderr,none": error}
        for task in [task for task, shots in results["n-shot"].items() if self.shots and not shots]:
            log.warning("%s takes no few-shot examples: it ran with its own prompt.", task)
        return json.loads(json.dumps(results, default=handle_non_serializable))

    def _load(self, name: str, data_dir: Path | None) -> list[Any]:
        spec: Any = name if data_dir is None else self._local(name, data_dir)
        try:
            loaded = self.manager.load([spec])
        except Exception as error:  # from the hub client or from the task's own code: they have no common base
            advice = (
                "Without hub access, give --data_dir." if data_dir is None else "Its columns must be the hub set's."
            )
            raise InputError(f"cannot load the data of task {name}: {first_line(error)}\n{advice}") from error
        refuse(
            f"task {own} has no usable labels in this split, and so no accuracy. Give it a split with answers."
            for own, task in loaded["tasks"].items()
            if _lacks_labels(task)
        )
        return [loaded["groups"][name]] if name in loaded["groups"] else list(loaded["tasks"].values())

    def _local(self, name: str, data_dir: Path) -> dict[str, Any]:
        """The task's own definition, reading DATA_DIR/task/split.jsonl[.gz]."""
        if name not in self.manager.all_subtasks:
            raise InputError(f"{name} is a group of tasks. With --data_dir, name its tasks one by one.")
        folder = data_dir / FOLDERS.get(name, name)
        files = {
            file.name.partition(".")[0]: file for ending in (".gz", "") for file in folder.glob(f"*.jsonl{ending}")
        }
        definition = self.manager.task_index[name].cfg or {}
        roles = {role: definition.get(f"{role}_split") for role in ("fewshot", "training", "validation", "test")}
        evaluated = roles["test"] or roles["validation"]
        if evaluated not in files:
            raise InputError(f"task {name} needs {folder / f'{evaluated}.jsonl'}. Put it there, or change --data_dir.")
        changes: dict[str, Any] = {
            f"{role}_split": None for role, split in roles.items() if split and split not in files
        }
        if self.shots and definition.get("num_fewshot") != 0:
            usual = next(split for split in roles.values() if split)
            examples = next(split for split in (*roles.values(), evaluated) if split in files)
            if examples == evaluated:  # named so, the harness keeps each question out of its own examples
                changes |= {"test_split": evaluated}
                log.warning("%s: the few-shot examples are other rows of the evaluated split, %s.", name, evaluated)
            elif examples != usual:
                log.warning("%s has no %s.jsonl: the few-shot examples come from %s.", folder, usual, examples)
            changes |= {"fewshot_split": examples}
        splits = {
            split: datasets.Dataset.from_list([record.cells for record in read_records(str(files[split]))])
            for split in files.keys() & roles.values()
        }
        # Only inside a group does the harness merge such changes into a registered task.
        return {"group": "local", "task": [{"task": name, "custom_dataset": _Loaded(splits), **changes}]}


def _lacks_labels(task: Any) -> bool:
    """Whether a multiple-choice task's first rows hold -1 or nothing for an answer, as hidden test sets do."""
    if task.get_config("output_type") != "multiple_choice":
        return False
    gold = task.doc_to_text if getattr(task, "multiple_input", 0) else task.doc_to_target
    return all(gold(row) in (-1, "-1", "", None) for row in islice(task.eval_docs, 20))


class _Loaded:
    """The harness's hook for a data set of one's own."""

    def __init__(self, splits: dict[str, datasets.Dataset]) -> None:
        self.splits = splits

    def __call__(self, **_: object) -> datasets.DatasetDict:
        return datasets.DatasetDict(self.splits)

    def __repr__(self) -> str:
        return f"local splits: {', '.join(sorted(self.splits))}"
