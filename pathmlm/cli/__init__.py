"""The `pathmlm` command. Each verb is a module with a `main(arguments)`.

A verb imports torch only once its flags are parsed, so that help and typing mistakes do not wait for it.
"""

import gc
import logging
import os
import sys
from importlib import import_module
from io import TextIOWrapper

from pathmlm import __version__
from pathmlm.errors import InputError, unknown
from pathmlm.parser import asks_for_help

VERBS = {
    "fit": "do the whole job, from a file of pairs to a model that is ready to use, and a report",
    "train": "fine-tune a masked language model, optimise its paths, or fine-tune an autoregressive one",
    "generate": "generate text from a prompt or a file",
    "serve": "answer requests for texts over HTTP",
    "fill": "fill the masks and gaps of a text or a file",
    "eval": "run zero-shot tasks, or score a file of questions or references",
    "compare": "put the quality and the cost of several systems into one table",
    "harness": "run lm-evaluation-harness's own command, which then knows `--model pathmlm`",
    "export": "turn a checkpoint, or the average of several, into a model folder",
}

CPU_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors
    # oneDNN keeps a bf16 kernel for each of the last 1,024 shapes. Ours rarely recur, and would take gigabytes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}
"""Defaults that torch reads when it is imported."""


def main(arguments: list[str] | None = None) -> None:
    """Run a verb. A user's mistake ends in one message and exit status 2."""
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if verb in ("-h", "--help"):
        print("usage: pathmlm VERB [--help] ...\n", *(f"  {name:10}{text}" for name, text in VERBS.items()), sep="\n")
        return
    if verb == "--version":
        print(f"pathmlm {__version__}")
        return
    gc.set_threshold(50_000)  # else a quarter of the time of importing torch goes to collecting garbage
    for name, value in CPU_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # results are UTF-8 in any locale
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)  # it logs to stdout
    log, handler = logging.getLogger("pathmlm"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        if verb not in VERBS:
            raise InputError(unknown("verb", verb, VERBS))
        asks_for_help(rest)
        import_module(f"pathmlm.cli.{verb}").main(rest)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (InputError, OSError) as error:
        print(f"pathmlm: error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        log.removeHandler(handler)
        log.propagate = True
