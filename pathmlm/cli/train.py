"""pathmlm train"""

from pathmlm.training.config.parsing import parse
from pathmlm.training.run.dry_run import dry_run
from pathmlm.training.run.notices import silence_libraries
from pathmlm.training.run.prepare import prepare


def main(arguments: list[str]) -> None:
    silence_libraries()
    run = prepare(*parse(arguments))
    if run.stage.config.dry_run:
        dry_run(run)
    elif model := run.train():
        print(model)
