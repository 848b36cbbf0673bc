"""pathmlm fit"""

from dataclasses import replace

from pathmlm.cli.flags import settings_of
from pathmlm.parser import Parser
from pathmlm.pipeline.config import OF_THE_DATA, OF_THE_MACHINE, FitConfig
from pathmlm.settings import descriptions
from pathmlm.training.config.parsing import train_parser

EXAMPLE = 'pathmlm fit train.csv --run_dir runs/mine --minutes 40 --data.columns.source "{name}: {facts}"'
OF_TRAIN = (*OF_THE_DATA, *OF_THE_MACHINE)


def main(arguments: list[str]) -> None:
    parser = Parser(prog="pathmlm fit", description="Train a teacher, its student and the student's paths, and report.")
    parser.add_argument("train", help=descriptions(FitConfig)["train"])
    parser.add_class_arguments(FitConfig, as_group=False, skip={"train", "settings"})
    theirs = train_parser("--help")
    for key in OF_TRAIN:
        parser.add_argument(f"--{key}", help=theirs._option_string_actions[f"--{key}"].help)
    parser.offer_help(arguments, EXAMPLE, " ".join(["run_dir minutes student teacher validation", *OF_TRAIN]))
    parsed = parser.parse(arguments)
    given = [key for key in OF_TRAIN if parsed[key] is not None]
    typed = theirs.parse_args([f"--{key}={parsed[key]}" for key in given])
    parsed.settings = None
    config = replace(settings_of(FitConfig, parsed), settings={key: typed[key] for key in given})
    from pathmlm.pipeline.fit import fit

    print(fit(config), end="")
