"""pathmlm harness"""

import sys

from lm_eval.__main__ import cli_evaluate

import pathmlm.evaluation.harness.backend  # noqa: F401 (it registers the model)


def main(arguments: list[str]) -> None:
    before, sys.argv = sys.argv, ["pathmlm harness", *arguments]
    try:
        cli_evaluate()
    finally:
        sys.argv = before
