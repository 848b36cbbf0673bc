"""Rows as token ids, in a store that is built once."""
