"""Zero-shot tasks, through lm-evaluation-harness."""
