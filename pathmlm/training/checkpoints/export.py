"""From a checkpoint to a model folder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from pathmlm.errors import NotFinite
from pathmlm.model.autoregressive import AutoregressiveNetwork, pack_sequences
from pathmlm.model.io.card import model_card
from pathmlm.model.io.checkpoint import Checkpoint, averaged, checkpoint_at
from pathmlm.model.io.folder import save_network
from pathmlm.model.network import Network
from pathmlm.training.checkpoints.best import exported_best
from pathmlm.training.checkpoints.folder import RunFolder, read_metrics

log = logging.getLogger(__name__)


def named_checkpoints(path: Path) -> list[tuple[Path, Checkpoint]]:
    """A checkpoint file, or those of a run folder that its `checkpoint.export` takes."""
    if (path / "checkpoints").is_dir() and (config := RunFolder(path).checkpoint_config()).export != "last":
        return exported_best(RunFolder(path), config)
    return [checkpoint_at(path)]


def export(checkpoints: Sequence[tuple[Path, Checkpoint]], folder: Path, int8: bool = False) -> None:
    """Write the model folder of a checkpoint, or of the average of several, with its card."""
    network, facts = averaged(checkpoints), checkpoints[0][1]["pathmlm"]
    *earlier, last = sorted(checkpoint["global_step"] for _, checkpoint in checkpoints)
    if not _predicts(network):
        raise NotFinite(f"the model of step {last} predicts nothing but NaN, so it is not exported.", last)
    trained = f"for {last} steps" + (f", and averaged with steps {', '.join(map(str, earlier))}" if earlier else "")
    scores = {} if earlier else _validated(checkpoints[0][0].parent.parent / "metrics.csv", last)
    network.usage = replace(network.usage, int8=int8)
    save_network(network, folder, model_card(network, trained, facts["recipe"], scores))


def _validated(metrics: Path, step: int) -> dict[str, float]:
    """What a run's validation found at this step, if it ran."""
    try:
        rows = read_metrics(metrics) if metrics.exists() else []
        cells = (cell for row in rows if row["step"] == str(step) for cell in row.items())
        return {name.removeprefix("validation/"): float(one) for name, one in cells if one and "validation/" in name}
    except ValueError as error:
        log.warning("The model's card gets no scores from %s: %s", metrics, error)
        return {}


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
