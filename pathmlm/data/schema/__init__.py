"""What a record's columns mean: pairs, plain text, conversations or questions."""
