"""The stages of training, each with its Lightning module."""
