"""Give each fix its geohash, its region and its values."""
