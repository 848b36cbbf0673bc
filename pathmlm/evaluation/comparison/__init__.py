"""Several systems on the same rows: their texts, their scores beside the first one's, and the report."""
