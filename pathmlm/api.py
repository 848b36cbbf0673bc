"""The Python interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import partial, wraps
from inspect import signature
from os import PathLike
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import torch

from pathmlm.data.readers.in_memory import Rows
from pathmlm.data.schema.prompts import Messages, source_from, sources_from, text_of
from pathmlm.data.schema.questions import question_prompt
from pathmlm.decoding.config import Decoding, Settings, settings_from
from pathmlm.decoding.results import Generation
from pathmlm.errors import InputError, unknown
from pathmlm.inference import choosing, generator, infilling
from pathmlm.inference import continuations as scoring
from pathmlm.inference.devices import Executor
from pathmlm.inference.loading import choose_placement, open_network
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.network import Network
from pathmlm.plugins import Choice, Order, Scorer
from pathmlm.scoring.config import Scoring

if TYPE_CHECKING:
    from lightning import Callback
    from lm_eval.api.model import LM

__all__ = ["Generation", "PathMLM", "load", "train"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _naming_mistakes(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """An unknown keyword raises `InputError`, with the nearest. `fill` takes any of `generate`'s at its default."""
    known = list(signature(method).parameters)
    others = {field.name: field.default for field in fields(Decoding) if method.__name__ == "fill"}

    @wraps(method)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in [name for name in kwargs if name not in known]:
            if name not in others:
                raise InputError(unknown("setting", name, known[1:]))
            if kwargs.pop(name) not in (others[name], []):
                raise InputError(
                    f"{name} does not apply to infilling, where the text decides the length. Leave it out."
                )
        return method(*args, **kwargs)

    return checked


class PathMLM:
    """A masked LM that generates, fills, scores and chooses. Get one from `load` or `train`."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def mask_token(self) -> str:
        """What stands for a token to fill, such as `<mask>` or `[MASK]`."""
        return self._network.layout.tokenizer.mask_token

    @_naming_mistakes
    def generate(
        self,
        sources: str | Messages | Iterable[str | Messages],
        *,
        steps: int | None = None,
        paths: int = 1,
        lengths: int = 1,
        length: int | None = None,
        order: str | Order | None = None,
        choice: str | Choice = "stored",
        judge: str | None = None,
        n_best: int = 1,
        starts_with: str = "",
        ends_with: str = "",
        include: str | Sequence[str] = (),
        exclude: str | Sequence[str] = (),
        proposals: str = "swap",
        threshold: float | None = None,
        samples: int = 1,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        truncate: bool = False,
        method: str | None = None,
        max_tokens: int = 48,
        stop: str | Sequence[str] = (),
        block: int = 16,
        beams: int = 1,
        trailing_masks: int = 2,
        sites: str = "random_site",
        iterations: int = 500,
        metropolis: bool = False,
        skip_blank: bool = False,
        crf: bool = True,
    ) -> list[Generation]:
        """One text per source.

        Args:
            sources: One or several, each a string or a list of messages with `role` and `content`.
            steps: Decoding steps, at most one per token. Default: 8, or no limit with `threshold`.
            paths: Paths kept for each length. One path is Mask-Predict.
            lengths: How many of the most probable lengths to decode.
            length: Decode exactly this many tokens; a pair model's closing token is one of them.
            order: What to keep first: confidence, spaced, margin, entropy, left_to_right, random, learned, or a
                function. Default: learned if the model has an order head, else confidence.
            choice: How the final text is picked among the candidates: stored, rescore, consensus or a function.
            judge: A model of `stage: autoregressive`, which picks the final text among the candidates in one pass of
                each.
            n_best: Give up to this many different texts; all but the best are its `alternatives`. Without several
                paths, lengths or samples, it also sets `paths`.
            starts_with: The text must begin with this.
            ends_with: The text must end with this.
            include: Phrases that the text must hold. Placing them takes one more pass.
            exclude: Words or phrases that the text must not hold, in any case.
            proposals: How a path branches: `swap`, `exact` for the true best re-mask sets, or `windows` for whole
                stretches.
            threshold: Adaptive steps: keep every token above this probability, and at least one per step.
            samples: Candidates to sample independently for each length.
            temperature: Sample at this temperature. Default: 1 with `top_k`, `top_p` or `samples`, else 0, the most
                probable token.
            top_k: Sample among this many most probable tokens.
            top_p: Sample among the most probable tokens that make up this much probability.
            seed: Decides samples and the random order.
            batch_size: The most inputs to decode together. Default: as many as fill the device, counted in tokens.
            truncate: Cut a source that is too long, instead of refusing it.
            method: parallel, blocks, left_to_right or gibbs. Default: parallel with a `length` or after training on
                pairs, blocks after `prefix_suffix` training, and else left_to_right. An autoregressive model has only
                `autoregressive`.
            max_tokens: `blocks`, `left_to_right`: the most tokens to write.
            stop: `blocks`, `left_to_right`: end the text before any of these strings.
            block: `blocks`: the tokens in one block.
            beams: `left_to_right`, `autoregressive`: the width of the beam.
            trailing_masks: `left_to_right`, and scoring: masks before the closing token, so that the text need not look
                like an ending.
            sites: `gibbs`: what an iteration resamples: random_site, sequential, or parallel for all tokens.
            iterations: `gibbs`: the first half draw on the full distribution, and the rest on `top_k`, by default 100.
            metropolis: `gibbs`: accept or reject each change by Metropolis-Hastings, at one more pass per token and
                iteration.
            skip_blank: `blocks`, `left_to_right`: ignore stop strings, such as a newline, in the blank space before the
                first word.
            crf: Choose neighbouring tokens together, among the 16 likeliest at each position, if the model has a CRF
                head.
        """
        return generator.generate(self._network, sources, _settings(Decoding, locals()))

    @_naming_mistakes
    def fill(
        self,
        texts: str | Iterable[str],
        *,
        source: str | Messages | Iterable[str | Messages] = "",
        steps: int | None = None,
        paths: int = 1,
        order: str | Order | None = None,
        choice: str | Choice = "stored",
        judge: str | None = None,
        n_best: int = 1,
        exclude: str | Sequence[str] = (),
        proposals: str = "swap",
        threshold: float | None = None,
        crf: bool = True,
        samples: int = 1,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> list[Generation]:
        """Each text with its masks filled.

        Args:
            texts: A mask token stands for one token, and `<mask>{1,5}` for one to five, whichever scores best.
            source: What the texts follow: one for all, or one for each.
            steps: Decoding steps, at most one per token. Default: 8, or no limit with `threshold`.
            paths: Paths kept for each length. One path is Mask-Predict.
            order: What to keep first: confidence, spaced, margin, entropy, left_to_right, random, learned, or a
                function. Default: learned if the model has an order head, else confidence.
            choice: How the final text is picked among the candidates: stored, rescore, consensus or a function.
            judge: A model of `stage: autoregressive`, which picks the final text among the candidates in one pass of
                each.
            n_best: Give up to this many different texts; all but the best are its `alternatives`. Without several
                paths, lengths or samples, it also sets `paths`.
            exclude: Words or phrases that the text must not hold, in any case.
            proposals: How a path branches: `swap`, `exact` for the true best re-mask sets, or `windows` for whole
                stretches.
            threshold: Adaptive steps: keep every token above this probability, and at least one per step.
            crf: Choose neighbouring tokens together, among the 16 likeliest at each position, if the model has a CRF
                head.
            samples: Candidates to sample independently for each length.
            temperature: Sample at this temperature. Default: 1 with `top_k`, `top_p` or `samples`, else 0, the most
                probable token.
            top_k: Sample among this many most probable tokens.
            top_p: Sample among the most probable tokens that make up this much probability.
            seed: Decides samples and the random order.
            batch_size: The most inputs to decode together. Default: as many as fill the device, counted in tokens.
        """
        settings = _settings(Decoding, locals())
        return list(infilling.fill(Executor(self._network), _texts(texts), sources_from(source), settings))

    @_naming_mistakes
    def score(
        self,
        context: str | Messages,
        continuations: str | Iterable[str],
        *,
        scorer: str | Scorer | None = None,
        orders: int = 1,
        span: int = 3,
        draws: int = 32,
        trailing_masks: int = 2,
        seed: int = 0,
        batch_size: int | None = None,
        truncate: bool = False,
        pmi: bool = False,
    ) -> list[float]:
        """The log-score of each continuation after the context.

        Args:
            context: A string, or a list of messages.
            continuations: One or several. Begin each with the space that it has in the text.
            scorer: span, left_to_right, path, elbo, learned (with an order head), choice (all options in one pass), or
                a function. Default: choice after training on questions, else span.
            orders: `path`: how many orders to keep.
            span: `span`: how many tokens are masked, from the scored one on. 1 is the pseudo-log-likelihood.
            draws: `elbo`: how many maskings to draw. All are enumerated where that takes no more passes.
            trailing_masks: Masks between the continuation and the closing token, for models that were not trained on
                pairs.
            seed: Decides the draws of `elbo`.
            batch_size: The most continuations to score together. Default: as many as fill the device, counted in
                tokens.
            truncate: Cut the left end of a context that is too long, instead of refusing it.
            pmi: Subtract each continuation's score after a context that says nothing, `Answer:` (Holtzman et al. 2021).
        """
        settings, layout = _settings(Scoring, locals()), require_masked(self._network, "score").layout
        settings, source, executor = (
            settings.for_model(layout),
            source_from(context, "the context"),
            Executor(self._network),
        )
        if settings.scorer == "choice":
            questions, _ = choosing.prepare_questions(layout, [(text_of(source), _texts(continuations))], settings)
            return next(choosing.choose(questions, settings, executor))
        pairs, run = (
            [(source, text) for text in _texts(continuations)],
            partial(scoring.score, settings=settings, executor=executor),
        )
        return [found.logp for found in scoring.score_pairs(layout, pairs, settings, run)[0]]

    @_naming_mistakes
    def choose(
        self,
        question: str,
        choices: Iterable[str],
        context: str = "",
        *,
        scorer: str | Scorer | None = None,
        truncate: bool = False,
    ) -> list[float]:
        """The probability of each choice. They add up to 1, and do not depend on the choices' order.

        Args:
            question: As it would be asked.
            choices: Two or more.
            context: A passage to put before the question.
            scorer: As for `score`. A model that was trained on questions answers in one pass.
            truncate: As for `score`.
        """
        if len(options := [f" {choice.strip()}" for choice in _texts(choices)]) < 2:
            raise InputError('choices takes a list of two or more, such as ["yes", "no"].')
        scores = self.score(
            question_prompt(*_texts([question, context or ""])), options, scorer=scorer, truncate=truncate
        )
        return torch.tensor(scores, dtype=torch.float64).softmax(0).tolist()

    def harness(self, **settings: object) -> "LM":
        """This model for `lm_eval.simple_evaluate(model=...)`. The settings are those of `score` and `generate`."""
        from pathmlm.evaluation.harness.models import HarnessModel, harness_settings

        return HarnessModel(Executor(self._network), *harness_settings(settings))


def load(
    model: str | PathLike[str], *, device: str | torch.device = "auto", precision: str = "auto", compile: bool = False
) -> PathMLM:
    """Open a model folder, a run folder, a checkpoint, or any masked LM by its hub id.

    `device` is a torch device, or `auto` for a GPU where there is one. `precision` is `fp32`, `bf16`, `int8`, or `auto`
    for bf16 on a GPU that has it and fp32 elsewhere. With `compile`, the search runs through torch.compile, and on a
    GPU through CUDA graphs.
    """
    return PathMLM(open_network(str(model), choose_placement(device, precision, compile)))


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


def _settings(kind: type[Settings], arguments: Mapping[str, object]) -> Settings:
    return settings_from(kind, {name: value for name, value in arguments.items() if hasattr(kind, name)})


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}. Give a string or a list of strings.")
    return listed
