"""`--model pathmlm`, for the harness's own command line."""

import logging

import torch
from lm_eval.api.registry import register_model

from pathmlm.errors import InputError
from pathmlm.evaluation.harness.models import HarnessModel, harness_settings
from pathmlm.inference.devices import Executor
from pathmlm.inference.loading import choose_placement, open_network

log = logging.getLogger(__name__)


@register_model("pathmlm")
class RegisteredModel(HarnessModel):
    """Its arguments are `--model_args`: `pretrained`, and the flags of `pathmlm eval`."""

    def __init__(
        self,
        pretrained: str | None = None,
        device: str = "auto",
        precision: str = "auto",
        compile: bool = False,
        batch_size: int | str = 1,
        max_batch_size: int | None = None,
        **settings: object,
    ) -> None:
        if pretrained is None:
            raise InputError("name the model: --model_args pretrained=FOLDER.")
        # The harness passes on its own defaults, cuda:0 and 1, as if they had been asked for.
        device = "auto" if device == "cuda:0" and not torch.cuda.is_available() else device
        rows = int(batch_size) if str(batch_size).isdecimal() and int(batch_size) > 1 else max_batch_size
        scoring, decoding = harness_settings(settings | {"batch_size": rows})
        network = open_network(str(pretrained), choose_placement(device, precision, compile, model=str(pretrained)))
        super().__init__(Executor(network), scoring, decoding)
        if self.settings.scorer == "choice":
            log.warning(
                "With scorer `choice`, report acc. acc_norm divides by the options' lengths, and means nothing."
            )
