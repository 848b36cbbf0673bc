"""Running the harness's tasks, with their data from the hub or from a folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import lm_eval
from lm_eval.tasks import TaskManager
from lm_eval.utils import handle_non_serializable

from pathmlm.data.records import read_records
from pathmlm.errors import InputError, first_line, refuse, unknown
from pathmlm.evaluation.harness import OUTPUT_TYPES, HarnessModel

FOLDERS = {"truthfulqa_mc1": "truthfulqa_mc", "truthfulqa_mc2": "truthfulqa_mc"}
"""The tasks whose data folder does not have their own name."""


class Tasks:
    """Tasks with their data loaded, so that every mistake is found before a model runs."""

    def __init__(
        self, names: Sequence[str], data_dir: Path | None, shots: int | None, manager: TaskManager | None = None
    ) -> None:
        self.manager, self.shots = manager or TaskManager(), shots
        refuse(unknown("task", name, self.manager.all_tasks) for name in names if name not in self.manager.all_tasks)
        if data_dir is not None and not data_dir.is_dir():
            raise InputError(f"no such folder: {data_dir}. Check --data_dir.")
        self.loaded = [item for name in dict.fromkeys(names) for item in self._load(name, data_dir)]

    def evaluate(self, model: HarnessModel, limit: int | None) -> dict[str, Any]:
        """The harness's own result format."""
        results = lm_eval.simple_evaluate(
            model, tasks=self.loaded, task_manager=self.manager, num_fewshot=self.shots, limit=limit, log_samples=False
        )
        return json.loads(json.dumps(results, default=handle_non_serializable))

    def _load(self, name: str, data_dir: Path | None) -> list[Any]:
        spec: Any = name if data_dir is None else self._local(name, data_dir)
        try:
            loaded = self.manager.load([spec])
        except Exception as error:  # from the hub client or from the task's own code: they have no common base
            cure = "Without hub access, give --data_dir." if data_dir is None else "Its columns must be the hub set's."
            raise InputError(f"cannot load the data of task {name}: {first_line(error)}\n{cure}") from error
        for task in loaded["tasks"].values():
            if (kind := task.get_config("output_type")) not in OUTPUT_TYPES:
                raise InputError(f"task {name} is of the kind {kind}. Choose one of {' or '.join(OUTPUT_TYPES)}.")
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
        roles = {role: definition.get(f"{role}_split") for role in ("test", "validation", "fewshot", "training")}
        evaluated = roles["test"] or roles["validation"]
        if evaluated not in files:
            raise InputError(f"task {name} needs {folder / f'{evaluated}.jsonl'}. Put it there, or change --data_dir.")
        examples = roles["fewshot"] or roles["training"]
        if self.shots and examples and examples not in files:
            raise InputError(
                f"few-shot examples of {name} need {folder / f'{examples}.jsonl'}. Add it, or drop --shots."
            )
        splits = {
            split: datasets.Dataset.from_list([record for _, record in read_records(str(files[split]))])
            for split in files.keys() & roles.values()
        }
        absent = {f"{role}_split": None for role, split in roles.items() if split and split not in files}
        # Only inside a group does the harness merge such changes into a registered task.
        return {"group": "local", "task": [{"task": name, "custom_dataset": _Loaded(splits), **absent}]}


class _Loaded:
    """The harness's hook for a data set of one's own."""

    def __init__(self, splits: dict[str, datasets.Dataset]) -> None:
        self.splits = splits

    def __call__(self, **_: Any) -> datasets.DatasetDict:
        return datasets.DatasetDict(self.splits)

    def __repr__(self) -> str:
        return f"local splits: {', '.join(sorted(self.splits))}"
