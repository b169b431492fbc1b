"""`emdi top`, `emdi mean` and `emdi compare` for spark-submit. The first argument says which."""

import sys

from emdi.cli import run

run(sys.argv[1:])
