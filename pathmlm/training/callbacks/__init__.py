"""What a run does between its steps: evaluating, logging and saving."""
