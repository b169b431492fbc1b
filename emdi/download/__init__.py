"""Download public data for the places and days that hold fixes."""
