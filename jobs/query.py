"""`emdi top`, `report` and the other commands on a view, for spark-submit. The first argument says which."""

import sys

from emdi.cli import run

run(sys.argv[1:])
