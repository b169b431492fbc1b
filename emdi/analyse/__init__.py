"""Questions on a view."""
