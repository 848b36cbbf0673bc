"""Pictures of a path: in the terminal, as a page, and in a notebook."""
