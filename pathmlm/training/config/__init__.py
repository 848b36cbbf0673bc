"""A run's settings, and how they are read. Importing them loads neither torch nor Lightning."""
