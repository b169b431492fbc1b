"""Traffic decision support."""
