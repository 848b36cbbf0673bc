"""Running a network on a device: memory, transfers, and faster layers for inference."""
