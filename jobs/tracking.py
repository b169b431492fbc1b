"""`emdi track` for spark-submit. With `--by`, the executors replay many networks at once."""

import sys

from emdi.cli import run

run(["track", *sys.argv[1:]])
