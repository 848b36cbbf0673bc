"""Masking and losses, as plain functions."""
