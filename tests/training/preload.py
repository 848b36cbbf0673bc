"""What every rank process would otherwise spend seconds on. Only the fork server imports this."""

from importlib import import_module

for name in ("pathmlm.cli.train", "tests.training.ranks", "peft", "deepspeed.runtime.zero.muon.muon_optimizer"):
    import_module(name)
for architecture in ("bert", "roberta"):
    import_module(f"transformers.models.{architecture}.modeling_{architecture}")
len(import_module("deepspeed.ops").__compatible_ops__)
