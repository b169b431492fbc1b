"""`python -m emdi`."""

from emdi.cli import run

run()
