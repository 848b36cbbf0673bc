"""pathmlm as a model of lm-evaluation-harness."""

from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from tqdm import tqdm

from pathmlm.decoding import scoring
from pathmlm.decoding.settings import Scoring
from pathmlm.errors import InputError
from pathmlm.model.network import Network

OUTPUT_TYPES = ("multiple_choice", "loglikelihood")
"""The kinds of task that this model answers."""


class HarnessModel(LM):
    """Scores the harness's (context, continuation) requests."""

    def __init__(self, network: Network, settings: Scoring) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.requests = self.truncated = 0

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        texts, truncated = scoring.prepare(self.network.layout, [request.args for request in requests], self.settings)
        self.requests += len(texts)
        self.truncated += truncated
        scores = scoring.score(self.network, texts, self.settings)
        return [(score.logp, score.greedy) for score in tqdm(scores, "Scoring", len(texts), disable=None)]

    def loglikelihood_rolling(self, requests: list[Instance]) -> Any:
        raise InputError(f"only tasks of the kinds {' and '.join(OUTPUT_TYPES)} can be run.")

    generate_until = loglikelihood_rolling
