"""Reading users' files, tokenising, ordering and batching."""
