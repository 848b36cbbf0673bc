"""From multiple-choice questions to their options' log-probabilities, in one pass for each."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain

from pathmlm.errors import InputError
from pathmlm.inference.continuations import count_long
from pathmlm.inference.devices import Executor
from pathmlm.model.runtime.memory import batch_limit, inference_cost
from pathmlm.scoring.config import Scoring
from pathmlm.scoring.multiple_choice import choose_batch
from pathmlm.sequences import batched_within
from pathmlm.text.layout import Layout
from pathmlm.text.questions import Question, encode_questions, fitted

log = logging.getLogger(__name__)


def prepare_questions(
    layout: Layout, asked: Sequence[tuple[str, Sequence[str]]], settings: Scoring
) -> tuple[list[Question], int]:
    """Tokenise prompts with their options. Also returns how many prompts lost their left end."""
    if not layout.chooses:
        log.warning("This model was not trained on questions, so `choice` will do little better than chance.")
    if any(len(options) < 2 for _, options in asked):
        raise InputError("scorer `choice` compares two options or more. To score one text, set scorer to `span`.")
    questions = encode_questions(layout, asked)
    cut = count_long((question.length for question in questions), layout, settings)
    return [fitted(layout, question, layout.max_length) for question in questions], cut


def choose(questions: Sequence[Question], settings: Scoring, executor: Executor) -> Iterator[list[float]]:
    """For each question, in order, the log-probability of each of its options."""
    network = executor.network

    def limit(question: Question) -> int:
        longest, count = max(map(len, question.options)), len(question.options)
        cost = inference_cost(network.backbone.config, network.packed, len(question.source), longest, count)
        return batch_limit(cost, executor.device, settings.batch_size)

    return chain.from_iterable(executor.map(choose_batch, batched_within((one, limit(one)) for one in questions)))
