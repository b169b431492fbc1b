"""Results and summaries as people read them."""
