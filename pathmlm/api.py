"""The Python interface."""

from collections.abc import Callable, Collection, Iterable, Mapping
from inspect import Parameter, cleandoc, signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

import torch

from pathmlm.data.readers.in_memory import Rows, as_data_set
from pathmlm.data.schema.prompts import Messages, source_from, text_of
from pathmlm.data.schema.questions import question_prompt
from pathmlm.decoding.config import CONSTRAINTS, LISTS, NOT_FOR_FILLING, Decoding
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError
from pathmlm.inference import choosing, generator, infilling
from pathmlm.inference import continuations as scoring
from pathmlm.inference.devices import Executor
from pathmlm.inference.loading import choose_placement, open_network
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.heads.base import Features, Head, Loss, Ranking, Sizes, SourceStates  # noqa: F401 (public)
from pathmlm.model.io.folder import downloaded
from pathmlm.model.network import Network
from pathmlm.pipeline.config import NO_TEACHER, FitConfig
from pathmlm.scoring.config import Scoring
from pathmlm.settings import descriptions, settings_from
from pathmlm.text.questions import MAX_OPTIONS
from pathmlm.training.config.train import flatten

if TYPE_CHECKING:
    from lightning import Callback
    from lm_eval.api.model import LM

OneInput = str | Messages | Mapping[str, object]
Inputs = OneInput | Iterable[OneInput]
Fields = ParamSpec("Fields")
Method = TypeVar("Method", bound=Callable[..., object])


def _shows(kind: type, without: Collection[str] = ()) -> Callable[[Method], Method]:
    """Show the fields of a class of settings, with their types and descriptions, as a method's `**settings`."""

    def decorate(method: Any) -> Any:
        texts, (*own, _) = descriptions(kind), signature(method).parameters.values()
        fields = [one for one in signature(kind).parameters.values() if one.name not in without]
        keywords = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in fields]
        method.__signature__ = signature(method).replace(parameters=[*own, *keywords])
        method.__doc__ = "\n    ".join(
            [cleandoc(method.__doc__ or ""), *(f"{one.name}: {texts[one.name]}" for one in fields)]
        )
        return method

    return decorate


def _typed_as(
    kind: Callable[Fields, object],
) -> Callable[[object], Callable[Concatenate["PathMLM", Inputs, Fields], list[Generation]]]:
    """Tell editors and type checkers the same, for `generate`."""
    return cast(Any, lambda method: method)


class PathMLM:
    """A masked LM that generates, fills, scores and chooses. Get one from `load` or `train`."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def mask_token(self) -> str:
        """What stands for a token to fill, such as `<mask>` or `[MASK]`."""
        return self._network.layout.tokenizer.mask_token

    @_typed_as(Decoding)
    @_shows(Decoding)
    def generate(self, sources: Inputs, **settings: object) -> list[Generation]:
        """One text per source.

        Args:
            sources: One or several, each a string, a list of messages with `role` and `content`, or a dict of columns.
        """
        by_row = _by_row(settings)
        shared = {name: value for name, value in settings.items() if name not in by_row}
        return generator.generate(self._network, sources, settings_from(Decoding, shared), by_row)

    @_shows(Decoding, without=NOT_FOR_FILLING)
    def fill(self, texts: str | Iterable[str], *, source: Inputs = "", **settings: object) -> list[Generation]:
        """Each text with its masks filled.

        Args:
            texts: A mask token stands for one token, and `<mask>{1,5}` for one to five, whichever scores best.
            source: What the texts follow: one for all, or one for each.
        """
        decoding, sources = settings_from(Decoding, settings), generator.sources_of(self._network, source)
        return list(infilling.fill(Executor(self._network), _texts(texts), sources, decoding))

    @_shows(Scoring)
    def score(self, context: str | Messages, continuations: str | Iterable[str], **settings: object) -> list[float]:
        """The log-score of each continuation after the context.

        Args:
            context: A string, or a list of messages.
            continuations: One or several. Begin each with the space that it has in the text.
        """
        layout, executor = require_masked(self._network, "score").layout, Executor(self._network)
        how, source = settings_from(Scoring, settings).for_model(layout), source_from(context, "the context")
        if how.scorer == "choice":
            questions, _ = choosing.prepare_questions(layout, [(text_of(source), _texts(continuations))], how)
            return next(choosing.choose(questions, how, executor))
        texts, _ = scoring.prepare(layout, [(source, text) for text in _texts(continuations)], how)
        return [found.logp for found in scoring.score(texts, how, executor)]

    @_shows(Scoring)
    def choose(self, question: str, choices: Iterable[str], context: str = "", **settings: object) -> list[float]:
        """The probability of each choice. They add up to 1, and do not depend on the choices' order.

        Args:
            question: As it would be asked.
            choices: Two or more.
            context: A passage to put before the question.
        """
        if len(options := [f" {choice.strip()}" for choice in _texts(choices)]) < 2:
            raise InputError('choices takes a list of two or more, such as ["yes", "no"].')
        if len(options) > MAX_OPTIONS:
            raise InputError(f"choices takes at most {MAX_OPTIONS}, not {len(options)}. Split them.")
        scores = self.score(question_prompt(*_texts([question, context or ""])), options, **settings)
        return torch.tensor(scores, dtype=torch.float64).softmax(0).tolist()

    def harness(self, **settings: object) -> "LM":
        """This model for `lm_eval.simple_evaluate(model=...)`. The settings are those of `score` and `generate`."""
        from pathmlm.evaluation.harness.models import HarnessModel, harness_settings

        return HarnessModel(Executor(self._network), *harness_settings(settings))


def load(
    model: str | PathLike[str],
    *,
    device: str | torch.device = "auto",
    precision: str = "auto",
    compile: bool = False,
    revision: str | None = None,
) -> PathMLM:
    """Open a model folder, a run folder, a checkpoint, or any masked LM by its hub id.

    `device` is a torch device, or `auto` for a GPU where there is one. `precision` is `fp32`, `bf16`, `int8`, or `auto`
    for bf16 on a GPU that has it, int8 on a CPU where `fit` found that as good, and else fp32. With `compile`, the
    search runs through torch.compile, and on a GPU through CUDA graphs. `revision` is a hub model's branch, tag or
    commit.
    """
    name = str(model) if revision is None else downloaded(str(model), revision)
    return PathMLM(open_network(name, choose_placement(device, precision, compile, model=name)))


def fit(
    train: Rows,
    run_dir: str | PathLike[str],
    *,
    minutes: float | None = FitConfig.minutes,
    student: str | PathLike[str] = FitConfig.student,
    teacher: str | PathLike[str] | None = FitConfig.teacher,
    validation: Rows | None = None,
    settings: Mapping[str, object] | None = None,
) -> PathMLM:
    """Do what `pathmlm fit` does, resuming included, print its report, and return the student.

    Rows are a file's name, a `datasets.Dataset` or a list of dicts. `settings` holds the command's other flags, as in
    `{"trainer.devices": 2}`.
    """
    from pathmlm.pipeline.fit import fit  # Lightning takes seconds to import
    from pathmlm.training.run.in_python import showing_notes

    folder, given = Path(run_dir) / "cache", flatten(settings or {})
    held_out = None if validation is None else as_data_set(validation, "validation", folder)
    with showing_notes():
        models = str(student), str(teacher or NO_TEACHER)
        print(fit(FitConfig(as_data_set(train, "train", folder), str(run_dir), minutes, *models, held_out, given)))
    return load(run_dir, device="cpu" if given.get("trainer.accelerator") == "cpu" else "auto")


def train(
    config: str | PathLike[str] | Mapping[str, object],
    train: Rows | None = None,
    validation: Rows | None = None,
    callbacks: Iterable["Callback"] = (),
) -> PathMLM:
    """Do what `pathmlm train` does, resuming included, and return the model.

    Args:
        config: A shipped recipe's name, a YAML file, or a dict with such a file's keys. A dict may hold functions.
        train: A `datasets.Dataset` or a list of dicts, in place of data.train.
        validation: The same, in place of data.validation.
        callbacks: Lightning's. The module that they are given has `generate`.
    """
    from pathmlm.training.run.in_python import train_in_python  # Lightning takes seconds to import

    model, device = train_in_python(config, train, validation, callbacks)
    return load(model, device=device)


def _by_row(settings: Mapping[str, Any]) -> dict[str, list[object]]:
    """The constraints that have a value for each source: a list of starts or ends, or a list of lists of phrases."""
    listed = {name: value for name in CONSTRAINTS if isinstance(value := settings.get(name), list | tuple)}
    return {
        name: [tuple(_texts(one)) if name in LISTS else one for one in values]
        for name, values in listed.items()
        if name not in LISTS or any(isinstance(one, list | tuple) for one in values)
    }


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}. Give a string or a list of strings.")
    return listed
