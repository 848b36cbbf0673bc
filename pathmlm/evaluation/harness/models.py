"""pathmlm, and an autoregressive baseline, as models of lm-evaluation-harness."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook
from lm_eval.models.utils import normalize_gen_kwargs
from more_itertools import batched

from pathmlm.data.schema.conversations import conversation_of
from pathmlm.data.schema.prompts import prompt_for, text_of
from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError
from pathmlm.evaluation.harness.options import as_question, options_together
from pathmlm.inference import choosing, continuations
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.inference.journal import Answer, Journal
from pathmlm.model.autoregressive import require_masked
from pathmlm.randomness import seed_at
from pathmlm.scoring.config import DEFAULT_SCORER, Scoring
from pathmlm.settings import settings_from
from pathmlm.text.layout import Continuation, Layout
from pathmlm.text.tokenizer import CONTROL

if TYPE_CHECKING:
    from lm_eval.models.huggingface import HFLM

log = logging.getLogger(__name__)


GENERATION_KEYS = {"until", "max_gen_toks", "do_sample", "temperature", "top_k", "top_p", "num_beams"}
"""The settings of a task that our decoding has."""


class CountingModel(LM):
    """Counts requests and cut contexts, keeps a journal, and breaks ties."""

    def __init__(self, journal: Journal | None) -> None:
        super().__init__()
        self.journal, self.requests, self.truncated = journal or Journal(), 0, 0

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        self.requests += len(requests)
        # The harness gives a tie to the first option. This is far below fp32's precision, so it moves nothing else.
        nudges = (1e-10 * seed_at("tie", *request.args) / 2**63 for request in requests)
        return [(logp - nudge, greedy) for (logp, greedy), nudge in zip(self.scores(requests), nudges, strict=True)]

    def scores(self, requests: list[Instance]) -> Sequence[tuple[float, bool]]:
        raise NotImplementedError

    def counts(self) -> dict[str, int]:
        return {"requests": self.requests, "truncated_contexts": self.truncated}


class HarnessModel(CountingModel):
    """A masked LM."""

    def __init__(
        self,
        executor: Executor,
        settings: Scoring,
        decoding: Decoding | None = None,
        journal: Journal | None = None,
    ) -> None:
        super().__init__(journal)
        self.executor, self.layout = executor, require_masked(executor.network, "this backend of the harness").layout
        # The harness cuts contexts for every model.
        self.settings = replace(settings.for_model(self.layout), truncate=True)
        self.decoding = replace(decoding or Decoding(), truncate=True)

    @property
    def tokenizer_name(self) -> str:
        return f"pathmlm-{self.layout.fingerprint()}"

    def chat_template(self, chat_template: bool | str = False) -> str:
        """For the harness's record."""
        return (
            "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}" if chat_template else ""
        )

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """As the model saw conversations in training."""
        if not self.layout.conversational:
            raise InputError("this model was not trained on conversations. Leave out --apply_chat_template.")
        return text_of(conversation_of(chat_history, "the harness's prompt"))

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if self.settings.scorer == "choice":
            raise InputError(
                "the harness's cache keeps options apart, and `choice` compares them. Leave out --use_cache."
            )
        super().set_cache_hook(cache_hook)

    def scores(self, requests: list[Instance]) -> Sequence[tuple[float, bool]]:
        if self.settings.scorer != "choice":
            return self._score_each(requests, self.settings)
        groups = options_together(requests)
        scores = self._choose([group for group in groups if len(group) > 1])
        if alone := [group[0] for group in groups if len(group) == 1]:
            log.warning("%d requests have no options to choose from. `%s` scores them.", len(alone), DEFAULT_SCORER)
            found = self._score_each(alone, replace(self.settings, scorer=DEFAULT_SCORER))
            scores |= dict(zip(map(id, alone), found, strict=True))
        return [scores[id(request)] for request in requests]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        """Always by the chain rule, a window at a time."""
        self.requests += len(requests)
        windows = [continuations.windows(self.layout, request.args[0], self.settings) for request in requests]
        scores = self._score(list(chain.from_iterable(windows)), replace(self.settings, scorer="left_to_right"))
        return [sum(logp for logp, _ in scores[a:b]) for a, b in pairwise(accumulate(map(len, windows), initial=0))]

    def generate_until(self, requests: list[Instance]) -> list[str]:
        self.requests += len(requests)
        groups = groupby((request.args for request in requests), key=lambda args: args[1])
        texts = [text for wanted, group in groups for text in self._generate([args[0] for args in group], wanted)]
        if empty := texts.count(""):
            advice = "" if self.decoding.skip_blank else " If the model begins with a newline, set --skip_blank true."
            log.warning("%d of %d generated answers are empty.%s", empty, len(texts), advice)
        return texts

    def _score_each(self, requests: list[Instance], settings: Scoring) -> Sequence[tuple[float, bool]]:
        texts, cut = continuations.prepare(self.layout, [request.args for request in requests], settings)
        self.truncated += cut
        return self._score(texts, settings)

    def _choose(self, groups: list[list[Instance]]) -> dict[int, tuple[float, bool]]:
        """By each request's `id`. The chosen option counts as greedy."""
        asked = [as_question([request.args for request in group]) for group in groups]
        questions, cut = choosing.prepare_questions(self.layout, asked, self.settings)
        self.truncated += cut

        def answer(missing: list[int]) -> Iterable[list[float]]:
            return choosing.choose([questions[i] for i in missing], self.settings, self.executor)

        found = zip(groups, self.journal.answers("Choosing", questions, answer), strict=True)
        return {id(one): (logp, logp == max(own)) for group, own in found for one, logp in zip(group, own, strict=True)}

    def _score(self, texts: Sequence[Continuation], settings: Scoring) -> Sequence[tuple[float, bool]]:
        def answer(missing: list[int]) -> Iterable[continuations.Score]:
            return continuations.score([texts[i] for i in missing], settings, self.executor)

        return self.journal.answers(f"Scoring ({settings.scorer})", texts, answer)

    def _generate(self, prompts: list[str], asked: dict[str, Any]) -> list[str]:
        """The task says where to stop, how much to write and how to search."""
        most = self.decoding.max_tokens
        wanted = dict(normalize_gen_kwargs(asked) if most == Decoding.max_tokens else normalize_gen_kwargs(asked, most))
        settings = _task_decoding(self.decoding, self.layout, wanted)
        generator = Generator(self.executor, settings)
        self.truncated += generator.check(enumerate(prompts, 1)).count

        def answer(missing: list[int]) -> Iterable[str]:
            texts = (result.text for result in generator.run(generator.encode(prompts[i] for i in missing)))
            is_whole = generator.settings.method in ("parallel", "gibbs")  # these take no stop strings and no limit
            return map(partial(_cut, self.layout, wanted), texts) if is_whole else texts

        return self.journal.answers("Generating", [(prompt, asked) for prompt in prompts], answer)


class BaselineModel(CountingModel):
    """The harness's own backend, asked a few requests at a time. A model that we fine-tuned has a `layout`."""

    def __init__(self, backend: "HFLM", journal: Journal | None = None, layout: Layout | None = None) -> None:
        super().__init__(journal)
        self.backend, self.layout = backend, layout

    def scores(self, requests: list[Instance]) -> Sequence[tuple[float, bool]]:
        requests = list(map(self._as_trained, requests))
        causal = self.backend.backend == "causal"  # an encoder holds the context alone
        lengths = (self._length("".join(request.args[: 1 + causal])) for request in requests)
        self.truncated += sum(length > self.backend.max_length + causal for length in lengths)
        return self._ask("Scoring", self.backend.loglikelihood, requests)

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        self.requests += len(requests)
        return self._ask("Scoring texts", self.backend.loglikelihood_rolling, requests)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        self.requests += len(requests)
        requests = list(map(self._as_trained, requests))
        for prompt, wanted in (request.args for request in requests):
            room = self.backend.max_length
            room -= normalize_gen_kwargs(wanted, self.backend.max_gen_toks)["max_gen_toks"] * (
                self.backend.backend == "causal"
            )
            self.truncated += self._length(prompt) > room
        return self._ask("Generating", self.backend.generate_until, requests)

    def _as_trained(self, request: Instance) -> Instance:
        """The request with its context written as the model's training sources were."""
        if not (layout := self.layout):
            return request
        context = prompt_for(layout, request.args[0]).text.replace(CONTROL, "")
        if self.backend.backend == "causal" and not layout.chat_template:  # an encoder's tokenizer adds its own
            context += layout.tokenizer.eos_token
        return replace(request, arguments=(context, *request.args[1:]))

    def _length(self, text: str) -> int:
        return len(self.backend.tokenizer(text, verbose=False)["input_ids"])

    def _ask(self, label: str, method: Callable[..., list[Answer]], requests: list[Instance]) -> list[Answer]:
        def answer(missing: list[int]) -> Iterable[Answer]:
            for chunk in batched(missing, 256):
                yield from method([requests[i] for i in chunk], disable_tqdm=True)

        return self.journal.answers(label, [request.args for request in requests], answer)


def harness_settings(settings: Mapping[str, object]) -> tuple[Scoring, Decoding]:
    """From one set of keyword arguments."""
    scored = {name: value for name, value in settings.items() if hasattr(Scoring, name)}
    decoded = {name: value for name, value in settings.items() if hasattr(Decoding, name) or name not in scored}
    return settings_from(Scoring, scored), settings_from(Decoding, decoded)


def _task_decoding(settings: Decoding, layout: Layout, wanted: Mapping[str, Any]) -> Decoding:
    """Our settings, with those of a task."""
    if others := sorted(wanted.keys() - GENERATION_KEYS):
        raise InputError(f"a task generates with {', '.join(others)}, which pathmlm lacks. Take that out of the task.")
    changes: dict[str, Any] = {}
    if wanted["do_sample"]:
        changes = {"temperature": wanted.get("temperature", 1), "top_k": wanted.get("top_k") or None}
        changes["top_p"] = wanted.get("top_p")
    continues = layout.kind != "pair" and settings.length is None and settings.method != "gibbs"
    if continues:
        changes["stop"] = (*settings.stop, *filter(None, wanted["until"]))
        changes["max_tokens"] = min(wanted["max_gen_toks"], layout.max_length // 2)
    if (beams := wanted.get("num_beams", 1)) > 1:
        by_token = continues and (settings.method or layout.kind) in ("left_to_right", "text")
        changes["beams" if by_token else "paths"] = beams
    return replace(settings, **changes)


def _cut(layout: Layout, wanted: Mapping[str, Any], text: str) -> str:
    """A whole target, up to a task's most tokens and its first stop string."""
    if len(tokens := layout.encode([text])[0]) > wanted["max_gen_toks"]:
        text = layout.source_text(tokens[: wanted["max_gen_toks"]])
    return text[: min((text.index(stop) for stop in wanted["until"] if stop and stop in text), default=None)]
