"""The beam search over decoding paths."""
