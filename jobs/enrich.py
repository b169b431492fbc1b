"""`emdi enrich` for spark-submit. It takes the same flags."""

import sys

from emdi.cli import run

run(["enrich", *sys.argv[1:]])
