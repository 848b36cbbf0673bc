"""The heads that pathmlm adds to a masked LM, one in each file."""
