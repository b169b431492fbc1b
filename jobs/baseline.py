"""The brute-force baseline for spark-submit, or with `--method sedona` Sedona's. It takes the flags of `emdi enrich`."""

import sys

from emdi.cli import run

run(["enrich", "--method", "cartesian", *sys.argv[1:]])
