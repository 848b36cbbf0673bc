"""Zero-shot tasks through lm-evaluation-harness, and metrics for generated text."""
