"""From a checkpoint to a model folder."""

from pathlib import Path

import torch

from pathmlm.errors import InputError
from pathmlm.model.autoregressive import AutoregressiveNetwork, pack_sequences
from pathmlm.model.io.card import model_card
from pathmlm.model.io.checkpoint import Checkpoint, network_of
from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.training.callbacks.divergence import CURE
from pathmlm.training.stages.registry import STAGES


def export(checkpoint: Checkpoint, folder: Path) -> None:
    """Write a checkpoint's model folder, with its card."""
    network, facts, step = network_of(checkpoint), checkpoint["pathmlm"], checkpoint["global_step"]
    if not _predicts(network):
        raise InputError(f"the model of step {step} predicts nothing but NaN, so it is not exported. {CURE}")
    steps = facts["settings"].get(STAGES[facts["settings"]["stage"]].steps_setting)
    save_network(network, folder, model_card(network, facts["settings"]["model.name"], step, facts["recipe"], steps))


@torch.no_grad()
def _predicts(network: Network) -> bool:
    """A run's last step can break the weights, and without validation nothing has used them since."""
    source = network.layout.sources([""])
    if isinstance(network, AutoregressiveNetwork):
        return bool(
            network.teacher_forced(pack_sequences(source, source, network.decoder_start))["logp"].isfinite().all()
        )
    sources, owners = network.sources(source)
    masks = torch.full((1, 1), network.layout.mask_id)
    batch = sources.pack(owners, owners + 1, 1).with_targets(masks).reading(masks >= 0, 1)
    finite = network(batch, lambda logits, _: {"finite": logits.log_softmax(-1).isfinite().all(-1)}).values["finite"]
    return bool(finite) and all(weight.isfinite().all() for weight in network.heads.parameters())
