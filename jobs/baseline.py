"""The brute-force baseline for spark-submit, or with `--method sedona` Sedona's. Flags as for `emdi enrich`."""

import sys

from emdi.cli import run

run(["enrich", "--method", "cartesian", *sys.argv[1:]])
