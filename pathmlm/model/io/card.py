"""The README.md of a trained model."""

from collections.abc import Mapping
from importlib.metadata import version

from pathmlm.model.autoregressive import AutoregressiveNetwork
from pathmlm.model.network import Network

CARD = """\
---
library_name: transformers
pipeline_tag: {tag}
tags: [pathmlm]
{base_model}---

# A {architecture} {kind}, trained with pathmlm

It {task}. It comes from `{base}`, and was last trained {trained}, with pathmlm {version}. Layout: `{layout.kind}`.
Attention: `{layout.attention}`. Length: up to {layout.max_length} tokens. Heads: {heads}.{scores}

```python
import pathmlm

lm = pathmlm.load("OWNER/NAME")  # its id on the hub, or its folder
{call}
```

{elsewhere}

## Recipe

Save this as a file, and `pathmlm train --config FILE` repeats the run.

```yaml
{recipe}```
"""

MASKED = {
    "tag": "fill-mask",
    "kind": "masked language model",
    "elsewhere": "`AutoModelForMaskedLM` opens this folder too, with full attention and without pathmlm's heads.",
}
AUTOREGRESSIVE = {
    "tag": "text-generation",
    "kind": "autoregressive model",
    "elsewhere": "transformers opens this folder too. There, end each source with the end-of-text token.",
}
SCORES = ("bleu", "chrf", "rougeL", "complete", "repeating", "exact_match", "masked_loss", "accuracy")


def model_card(network: Network, trained: str, recipe: str, scores: Mapping[str, float]) -> str:
    """`trained` says how, as in "for 500 steps". `scores` are on held-out rows."""
    usage, layout = network.usage, network.layout
    source, target = (usage.columns.get(role, role) for role in ("source", "target"))
    task = f"writes `{target}` from `{source}`" if layout.kind == "pair" else "fills or continues plain text"
    listed = ", ".join(f"{name} {scores[name]:.3g}" for name in SCORES if name in scores)
    return CARD.format(
        **(AUTOREGRESSIVE if isinstance(network, AutoregressiveNetwork) else MASKED),
        architecture=network.backbone.config.model_type,
        base_model=f"base_model: {usage.base_model}\n" * bool(usage.base_model),
        base=usage.base_model or "a local model",
        task="answers multiple-choice questions" if layout.chooses else task,
        trained=trained,
        version=version("pathmlm"),
        layout=layout,
        heads=", ".join(network.heads) or "none",
        scores=f"\n\nOn held-out rows: {listed}." * bool(listed),
        call='lm.choose("Is ice cold?", ["yes", "no"])' if layout.chooses else 'lm.generate(["Your input"])[0].text',
        recipe=recipe,
    )
