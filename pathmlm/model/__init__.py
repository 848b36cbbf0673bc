"""A transformers masked LM with its token layout, attention, source cache and heads."""
