"""A data set's name as shards, and each shard as a stream of numbered records."""

import glob
import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pathmlm.data.readers.formats import FORMATS, Numbered
from pathmlm.data.readers.lines import open_bytes, open_lines
from pathmlm.data.readers.tables import Names
from pathmlm.errors import InputError, first_line
from pathmlm.files import shipped_folder

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

log = logging.getLogger(__name__)

ENDINGS = (*FORMATS, ".parquet")
SHIPPED = "pathmlm:"
"""Before a name, for the demo's data files."""


class Record(NamedTuple):
    """One object or table row, and where it stands."""

    shard: str
    number: int
    """Counted from 1: the line on which it begins, in a text file."""
    cells: Mapping[str, object]


class Shard:
    """After any record, `position()` is plain data from which `read` continues without going over the rest again."""

    name: str
    position: Callable[[], Any]

    def read(self, names: Names, start: Any = None) -> Iterator[Record]:
        return (Record(self.name, number, cells) for number, cells in self._numbered(names, start))

    def fingerprint(self, whole: bool) -> bytes:
        """Changes when the content does. Unless `whole`, only a file's size and its first and last megabyte count."""
        raise NotImplementedError

    def _numbered(self, names: Names, start: Any) -> Numbered:
        raise NotImplementedError


class FileShard(Shard):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        if _ending(path) not in ENDINGS:
            raise InputError(f"cannot read {path}: give a file that ends in {', '.join(ENDINGS)}, or these plus .gz.")

    def fingerprint(self, whole: bool) -> bytes:
        with self.path.open("rb") as file:
            if whole:
                return hashlib.file_digest(file, "sha256").digest()
            size, first = self.path.stat().st_size, file.read(2**20)
            file.seek(max(0, size - 2**20))
            return hashlib.sha256(b"%d %b%b" % (size, first, file.read())).digest()

    def _numbered(self, names: Names, start: Any) -> Numbered:
        if _ending(self.path) == ".parquet":
            yield from self._parquet(start or 0)
            return
        with open_lines(self.path, start) as lines:
            self.position = lines.position
            yield from FORMATS[_ending(self.path)](lines, names)

    def _parquet(self, done: int) -> Numbered:
        from pyarrow import ArrowException, parquet

        number = 0
        self.position = lambda: number
        try:
            with open_bytes(self.path) as raw, parquet.ParquetFile(raw) as file:
                for group in range(file.num_row_groups):
                    if number + (size := file.metadata.row_group(group).num_rows) <= done:
                        number += size
                        continue
                    for cells in (row for batch in file.iter_batches(1024, [group]) for row in batch.to_pylist()):
                        if (number := number + 1) > done:
                            yield number, cells
        except (ArrowException, OSError, EOFError) as error:
            raise InputError(f"{self.name} cannot be read: {first_line(error)}") from error


class HubShard(Shard):
    """A `datasets.Dataset`, or one shard of an `IterableDataset`."""

    def __init__(self, dataset: "Dataset | IterableDataset", name: str) -> None:
        self.dataset, self.name = dataset, name

    def fingerprint(self, whole: bool) -> bytes:
        known = getattr(self.dataset, "_fingerprint", None)  # a stream has none
        return (known or f"{self.name} {next(iter(self.dataset), None)}").encode()

    def _numbered(self, names: Names, start: Any) -> Numbered:
        dataset, number = self.dataset, 0
        if hasattr(dataset, "state_dict"):
            dataset = dataset.shard(1, 0)  # a copy: a loaded state would outlast this reading
            self.position = lambda: [dataset.state_dict(), number]
            if start:
                dataset.load_state_dict(start[0])
                number = start[1]
        else:
            self.position, number = lambda: number, start or 0
            dataset = dataset.select(range(number, len(dataset)) if number < len(dataset) else [])
        for cells in dataset:
            yield (number := number + 1), cells


def shards_of(name: str, split: str = "train", streaming: bool = False) -> Sequence[Shard]:
    """A file, a folder or pattern of files, a `save_to_disk` folder, or `owner/set[:configuration][@split]`."""
    path = _path(name)
    if _is_saved_dataset(path):
        return [_saved_dataset(path, split)]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if _is_data_file(file))
        if len({_ending(file) for file in files}) != 1:
            raise InputError(f"{name} must hold data files of one kind. Give a pattern such as '{name}/*.jsonl'.")
        held = [file.name for file in files if re.match(r"(test|val|valid|validation|dev)\b", file.name)]
        if 0 < len(held) < len(files):
            raise InputError(f"{name} holds several splits, such as {held[0]}. Give a file, or a pattern of files.")
        return [FileShard(file) for file in files]
    if path.exists() and not path.is_file():
        raise InputError(f"{name} is a pipe or device, which cannot be read twice. Save it as a file.")
    if files := [path] if path.exists() else sorted(map(Path, glob.glob(name, recursive=True))):  # noqa: PTH207
        return [FileShard(file) for file in files]
    if _ending(path) in ENDINGS or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?(@\S+)?", name):
        raise InputError(f"no such file: {name}. Check the path, or give a hub set as owner/name.")
    return _hub(name, split, streaming)


def read_records(name: str, split: str = "train", names: Names = None) -> Iterator[Record]:
    return (record for shard in shards_of(name, split) for record in shard.read(names))


def reads(name: str, output: Path) -> bool:
    """Whether `output` is one of the shards of the data set `name`, or would be one once it is written."""
    path, place = _path(name), output.parent.resolve() / output.name
    if _is_saved_dataset(path):
        return output.exists() and place.is_relative_to(path.resolve()) and place.suffix in (".arrow", ".json")
    if path.is_dir():
        files = [file for file in path.iterdir() if _is_data_file(file)]
        joins = place.parent == path.resolve() and _is_data_file(place)
    elif path.exists():
        files, joins = [path], False
    else:
        files = list(map(Path, glob.glob(name, recursive=True)))  # noqa: PTH207
        fixed = next((at for at, part in enumerate(path.parts) if glob.has_magic(part)), len(path.parts))
        folder = Path(*path.parts[:fixed]).resolve()
        joins = place.is_relative_to(folder) and _matches(place.relative_to(folder).parts, path.parts[fixed:])
    return joins or (output.exists() and any(file.exists() and output.samefile(file) for file in files))


def refuse_as_output(output: Path, *names: str | None) -> None:
    """Stop before writing a file that one of these data sets reads."""
    for name in names:
        if name and reads(name, output):
            state = (
                "is an input file" if output.exists() else "would become an input file when the command is run again"
            )
            raise InputError(f"{output} {state}, as part of {name}. Name another to write, outside the input.")


def fingerprint_of(shards: Sequence[Shard], whole: bool = True) -> str:
    return hashlib.sha256(b"".join(shard.fingerprint(whole) for shard in shards)).hexdigest()[:16]


def _path(name: str) -> Path:
    return shipped_folder("data") / name.removeprefix(SHIPPED) if name.startswith(SHIPPED) else Path(name)


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """As `glob` would, for a path that need not exist."""
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_data_file(path: Path) -> bool:
    return _ending(path) in ENDINGS and not path.name.startswith(".")


def _is_saved_dataset(path: Path) -> bool:
    one_split = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    return one_split or (path / "dataset_dict.json").is_file()


def _saved_dataset(path: Path, split: str) -> HubShard:
    import datasets

    try:
        saved = datasets.load_from_disk(str(path))
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}. Save the data set again.") from error
    if not isinstance(saved, datasets.DatasetDict):
        return HubShard(saved, str(path))
    if split not in saved:
        raise InputError(f"{path} has no split '{split}'. Give one of: {', '.join(str(path / s) for s in saved)}.")
    log.info("Reading the split '%s' of %s.", split, path)
    return HubShard(saved[split], str(path / split))


def _ending(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix.lower()


def _hub(name: str, default_split: str, streaming: bool) -> list[HubShard]:
    import datasets

    location, _, split = name.partition("@")
    path, _, configuration = location.partition(":")
    try:
        dataset = datasets.load_dataset(path, configuration or None, split=split or default_split, streaming=streaming)
    except Exception as error:  # the hub client's errors have no common base
        raise InputError(
            f"'{name}' is not a file, and could not be loaded as a hub set: {first_line(error)}\n"
            "Name a set as owner/name[:configuration][@split]."
        ) from error
    if not streaming:
        return [HubShard(dataset, name)]
    return [HubShard(dataset.shard(dataset.num_shards, i), f"{name} shard {i}") for i in range(dataset.num_shards)]
