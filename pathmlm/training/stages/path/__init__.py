"""The path stage: distillation from a teacher, and preferences between paths."""
