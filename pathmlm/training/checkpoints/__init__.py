"""A run's folder and its checkpoints: resuming, branching, the best ones, and export."""
