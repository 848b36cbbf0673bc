"""The README.md of a trained model."""

from importlib.metadata import version

from pathmlm.model.autoregressive import AutoregressiveNetwork
from pathmlm.model.network import Network

CARD = """\
---
library_name: transformers
pipeline_tag: {tag}
tags: [pathmlm]
---

# A {architecture} {kind}, trained with pathmlm

It started from `{start}` and was trained for {trained} by pathmlm {version}. Layout: `{layout.kind}`. Attention:
`{layout.attention}`. Length: up to {layout.max_length} tokens. Heads: {heads}.

```python
import pathmlm

lm = pathmlm.load("THIS_FOLDER")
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


def model_card(network: Network, start: str, trained: str, recipe: str, decoding_steps: int | None) -> str:
    settings = f", steps={decoding_steps}" if decoding_steps else ""
    return CARD.format(
        **(AUTOREGRESSIVE if isinstance(network, AutoregressiveNetwork) else MASKED),
        architecture=network.backbone.config.model_type,
        start=start,
        trained=trained,
        version=version("pathmlm"),
        layout=network.layout,
        heads=", ".join(network.heads) or "none",
        call='lm.choose("Is ice cold?", ["yes", "no"])'
        if network.layout.chooses
        else f'lm.generate(["Your input"]{settings})[0].text',
        recipe=recipe,
    )
