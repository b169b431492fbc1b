"""`emdi traffic run` for spark-submit, or the traffic command that the first argument names, such as `replay`."""

import sys

from emdi.cli import run
from emdi.cli.traffic import COMMANDS

arguments = sys.argv[1:]
run(["traffic", *arguments] if arguments and arguments[0] in COMMANDS else ["traffic", "run", *arguments])
