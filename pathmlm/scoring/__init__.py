"""Scoring a continuation by its likelihood, and answering multiple-choice questions."""
