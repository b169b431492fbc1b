"""`emdi patterns mine` for spark-submit. Any other command of `emdi patterns` runs if it is named first."""

import sys

from emdi.cli import run

COMMANDS = ("mine", "top", "rules", "map", "timeline", "simulate", "plan", "figures", "net")
words = sys.argv[1:]
run(["patterns", *([] if words and words[0] in COMMANDS else ["mine"]), *words])
