"""pathmlm export"""

from pathlib import Path

from pathmlm.cli.parser import Parser
from pathmlm.errors import InputError
from pathmlm.model.io.checkpoint import checkpoint_at
from pathmlm.training.export import export


def main(arguments: list[str]) -> None:
    parser = Parser(prog="pathmlm export", description="Turn a checkpoint into a model folder.")
    parser.add_argument("checkpoint", help="A .ckpt file, or a run folder for its newest one.")
    parser.add_argument("folder", help="The model folder to create.")
    parsed = parser.parse(arguments)
    folder = Path(parsed.folder)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Name a new folder.")
    export(checkpoint_at(Path(parsed.checkpoint)), folder)
    print(folder)
