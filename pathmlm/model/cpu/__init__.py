"""Linear layers for inference on an x86 CPU."""
