"""Scoring a continuation."""
