"""The methods by name, and which of them suits a model."""

from dataclasses import replace

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.autoregressive import Autoregressive
from pathmlm.decoding.methods.base import DecodingMethod
from pathmlm.decoding.methods.blocks import Blocks
from pathmlm.decoding.methods.gibbs import Gibbs
from pathmlm.decoding.methods.left_to_right import LeftToRight
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.errors import InputError, refuse
from pathmlm.model.autoregressive import AutoregressiveNetwork
from pathmlm.model.network import Network

METHODS: dict[str, type[DecodingMethod]] = {
    "parallel": Parallel,
    "blocks": Blocks,
    "left_to_right": LeftToRight,
    "gibbs": Gibbs,
    "autoregressive": Autoregressive,
}


def method_for(network: Network, settings: Decoding) -> DecodingMethod:
    """The method that the settings name, or else the model's own. Its settings have the defaults filled in."""
    kind = network.layout.kind
    natural = "parallel" if settings.length or kind == "pair" else "blocks" if kind == "suffix" else "left_to_right"
    if is_autoregressive := isinstance(network, AutoregressiveNetwork):
        natural = "autoregressive"
    name = settings.method or natural
    if (name == "autoregressive") != is_autoregressive:
        raise InputError(f"method `{name}` is for another kind of model. Leave it out.")
    if name == "parallel" and settings.length is None and "length" not in network.heads:
        raise InputError("this model was not trained on pairs, so it cannot predict a length. Set length (--length N).")
    if name == "blocks" and kind != "suffix":
        raise InputError("method `blocks` needs a model that was trained with `prefix_suffix`. Choose another.")
    if name not in ("parallel", "autoregressive") and kind == "pair":
        raise InputError(f"a model that was trained on pairs writes whole targets. Leave out method `{name}`.")
    refuse(settings.idle_under(name))
    return METHODS[name](network, replace(settings, method=name))
