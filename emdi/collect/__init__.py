"""Files in, plain tables out: traces, regions, grids and stations."""
