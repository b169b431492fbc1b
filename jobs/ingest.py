"""`emdi convert` for spark-submit: the executors decode the files. It takes the same flags."""

import sys

from emdi.cli import run

run(["convert", "--engine", "spark", *sys.argv[1:]])
