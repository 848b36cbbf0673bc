"""pathmlm export"""

from pathlib import Path

from pathmlm.errors import InputError
from pathmlm.parser import Parser


def main(arguments: list[str]) -> None:
    parser = Parser(
        prog="pathmlm export", description="Turn a checkpoint, or the average of several, into a model folder."
    )
    parser.add_argument(
        "checkpoint", nargs="+", help="A .ckpt file, or a run folder for what its checkpoint.export chooses."
    )
    parser.add_argument("folder", help="The model folder to create.")
    parser.add_argument(
        "--int8", action="store_true", help="Store the weights in int8 too, as the default on a CPU with VNNI."
    )
    parser.offer_help(arguments, "pathmlm export runs/mine/checkpoints/best.ckpt models/mine", "int8")
    parsed = parser.parse(arguments)
    folder = Path(parsed.folder)
    if folder.suffix == ".ckpt":
        raise InputError(f"{folder} is a checkpoint's name. End the command with the model folder to create.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Name a new folder.")
    from pathmlm.training.checkpoints.export import export, named_checkpoints

    export([one for name in parsed.checkpoint for one in named_checkpoints(Path(name))], folder, parsed.int8)
    print(folder)
