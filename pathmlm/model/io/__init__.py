"""Model folders, checkpoints and model cards."""
