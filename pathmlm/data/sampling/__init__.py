"""The order in which training draws its examples."""
