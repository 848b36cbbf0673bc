"""Rerankers, which pick the final text among the finished candidates."""
