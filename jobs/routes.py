"""`emdi route` for spark-submit. In `replay`, long runs of changes are repaired part by part on the executors."""

import sys

from emdi.cli import run

run(["route", *sys.argv[1:]] if sys.argv[1:2] != ["route"] else sys.argv[1:])
