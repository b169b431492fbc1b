"""The unified view: making it, storing it and reading it."""
