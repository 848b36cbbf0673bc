"""The search over decoding paths, and the scorers."""
