"""pathmlm train"""

from pathmlm.parser import asks_for_help
from pathmlm.training.config.parsing import checked_arguments, train_parser

EXAMPLE = "pathmlm train --model.name distilbert/distilroberta-base --data.train train.jsonl --run_dir runs/mine"
USUAL = """config stage run_dir dry_run resume seed model.name data.train data.validation data.holdout
    data.columns.source data.columns.target data.global_batch_size data.max_length data.truncate path.teacher.model
    optimizer.learning_rate trainer.max_steps trainer.max_epochs trainer.devices trainer.strategy trainer.precision
    checkpoint.every_steps evaluation.sources"""


def main(arguments: list[str]) -> None:
    train_parser(asks_for_help(arguments)).offer_help(arguments, EXAMPLE, USUAL)
    arguments = checked_arguments(arguments)
    from pathmlm.training.run.dry_run import dry_run
    from pathmlm.training.run.run import Run
    from pathmlm.training.run.trainer import silence_libraries

    silence_libraries()
    if (run := Run(arguments)).config.dry_run:
        dry_run(run)
    elif model := run.train():
        print(model)
