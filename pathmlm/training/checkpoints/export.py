"""From a checkpoint to a model folder."""

from collections.abc import Sequence
from pathlib import Path

import torch

from pathmlm.errors import NotFinite
from pathmlm.model.autoregressive import AutoregressiveNetwork, pack_sequences
from pathmlm.model.io.card import model_card
from pathmlm.model.io.checkpoint import Checkpoint, averaged, checkpoint_at
from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.training.checkpoints.best import exported_best
from pathmlm.training.checkpoints.folder import RunFolder


def named_checkpoints(path: Path) -> list[tuple[Path, Checkpoint]]:
    """A checkpoint file, or those of a run folder that its `checkpoint.export` takes."""
    if (path / "checkpoints").is_dir() and (config := RunFolder(path).checkpoint_config()).export != "last":
        return exported_best(RunFolder(path), config)
    return [checkpoint_at(path)]


def export(checkpoints: Sequence[tuple[Path, Checkpoint]], folder: Path) -> None:
    """Write the model folder of a checkpoint, or of the average of several, with its card."""
    network, facts = averaged(checkpoints), checkpoints[0][1]["pathmlm"]
    *earlier, last = sorted(checkpoint["global_step"] for _, checkpoint in checkpoints)
    if not _predicts(network):
        raise NotFinite(f"the model of step {last} predicts nothing but NaN, so it is not exported.", last)
    trained = f"{last} steps" + (f", and averaged with steps {', '.join(map(str, earlier))}," if earlier else "")
    steps = facts["settings"].get(f"{facts['settings']['stage']}.steps")
    save_network(network, folder, model_card(network, facts["settings"]["model.name"], trained, facts["recipe"], steps))


@torch.no_grad()
def _predicts(network: Network) -> bool:
    """Whether predictions are finite. A run's last step can break the weights, and nothing may have used them since."""
    source = network.layout.sources([""])
    if isinstance(network, AutoregressiveNetwork):
        return bool(
            network.teacher_forced(pack_sequences(source, source, network.decoder_start))["logp"].isfinite().all()
        )
    sources, source_index = network.sources(source)
    masks = torch.full((1, 1), network.layout.mask_id)
    batch = sources.pack(source_index, source_index + 1, 1).with_targets(masks).reading(masks >= 0, 1)
    finite = network(batch, lambda read, _: {"finite": read.logp.isfinite().all(-1)}).values["finite"]
    return bool(finite) and all(weight.isfinite().all() for weight in network.heads.parameters())
