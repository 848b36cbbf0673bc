"""Padding-free batches, and the attention that runs on them."""
