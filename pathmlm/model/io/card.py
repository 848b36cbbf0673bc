"""The README.md of a trained model."""

from importlib.metadata import version

from pathmlm.model.network import Network

CARD = """\
---
library_name: transformers
pipeline_tag: fill-mask
tags: [pathmlm]
---

# A {architecture} masked language model, trained with pathmlm

It started from `{start}` and was trained for {steps} steps by pathmlm {version}. Layout: `{layout.kind}`. Attention:
`{layout.attention}`. Length: up to {layout.max_length} tokens. Heads: {heads}.

```python
import pathmlm

lm = pathmlm.load("THIS_FOLDER")
lm.generate(["Your input"]{settings})[0].text
```

`AutoModelForMaskedLM` opens this folder too, with full attention and without pathmlm's heads.

## Recipe

Save this as a file, and `pathmlm train --config FILE` repeats the run.

```yaml
{recipe}```
"""


def model_card(network: Network, start: str, steps: int, recipe: str, decoding_steps: int | None) -> str:
    return CARD.format(
        architecture=network.backbone.config.model_type,
        start=start,
        steps=steps,
        version=version("pathmlm"),
        layout=network.layout,
        heads=", ".join(network.heads) or "none",
        settings=f", steps={decoding_steps}" if decoding_steps else "",
        recipe=recipe,
    )
