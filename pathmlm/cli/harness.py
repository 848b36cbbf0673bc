"""pathmlm harness"""

import sys

HELP = """usage: pathmlm harness [FLAGS]

Run lm-evaluation-harness's own command, with all its flags. It then knows `--model pathmlm`, whose --model_args are
`pretrained`, `precision`, and the settings of scoring and decoding.

  pathmlm harness --model pathmlm --model_args pretrained=FacebookAI/roberta-base,scorer=span --tasks piqa

`pathmlm harness --help-all` lists the harness's flags."""


def main(arguments: list[str]) -> None:
    if arguments in (["--help"], ["-h"]):
        print(HELP)
        return
    from lm_eval.__main__ import cli_evaluate

    import pathmlm.evaluation.harness.backend  # noqa: F401 (it registers the model)

    before, sys.argv = sys.argv, ["pathmlm harness", *(["run", "--help"] if arguments == ["--help-all"] else arguments)]
    try:
        cli_evaluate()
    finally:
        sys.argv = before
