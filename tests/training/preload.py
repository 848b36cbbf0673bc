"""What every rank process would otherwise spend seconds on. Only the fork server imports this."""

import gc
from importlib import import_module

gc.set_threshold(50_000)
for name in (
    "pathmlm.training.run.dry_run",
    "tests.training.ranks",
    "peft",
    "deepspeed.runtime.zero.muon.muon_optimizer",
):
    import_module(name)
for architecture in ("bert", "roberta"):
    import_module(f"transformers.models.{architecture}.modeling_{architecture}")
len(import_module("deepspeed.ops").__compatible_ops__)
