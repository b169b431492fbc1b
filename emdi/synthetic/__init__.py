"""Seeded generators of made-up cities, for the demo, the tests and the benchmarks."""
