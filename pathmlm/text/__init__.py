"""Text to tokens and back: the tokenizer, the layout, the target codec and stop strings."""
