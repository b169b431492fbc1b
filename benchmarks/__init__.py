"""Benchmarks: `make bench` and `make paper`."""
