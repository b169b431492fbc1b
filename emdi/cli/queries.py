"""`emdi top`, `emdi mean` and `emdi compare`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import emdi
from emdi.cli.parsing import Parser, add_command, add_engine_flags, add_format_flag, take_engine

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("emdi")


def register(commands: Any) -> None:
    command = add_command(commands, "top", _top, needed=("view",))
    command.add_argument("view", nargs="?", metavar="VIEW")
    command.add_argument("-n", type=int, metavar="N", help="how many rows (default: 10)")
    _add_query_flags(command)
    _add_goal_flags(command)

    command = add_command(commands, "mean", _mean, needed=("view", "variable"))
    command.add_argument("view", nargs="?", metavar="VIEW")
    command.add_argument("variable", nargs="?", metavar="VARIABLE")
    _add_query_flags(command)
    _add_goal_flags(command)

    command = add_command(commands, "compare", _compare, needed=("view", "reference"))
    command.add_argument("view", nargs="?", metavar="VIEW")
    command.add_argument("reference", nargs="?", metavar="REFERENCE")
    command.add_argument("--variable", metavar="NAME", help="default: all that both views have")
    command.add_argument("-n", type=int, metavar="N", help="compare the reference's top N groups (default: all)")
    _add_query_flags(command)


def _add_goal_flags(command: Parser) -> None:
    add = command.add_argument_group("answers from a sample, with 95% intervals").add_argument
    add("--max-error", metavar="SHARE", help="the widest interval allowed, such as 1%%")
    add("--deadline", metavar="DURATION", help="answer within this time, such as 2s, not counting session start")
    add("--seed", type=int, metavar="N", help="picks the sample (default: 0)")


def _add_query_flags(command: Parser) -> None:
    add = command.add_argument
    add("--where", metavar="EXPR", help='Spark SQL, such as "pm10 >= 24 and hour(local_time) < 9"')
    add("--by", metavar="COLUMN", help="group by a column, a field of the regions or an expression (default: region)")
    add("--timezone", metavar="ZONE", help="zone of local_time (default: the view's)")
    add_format_flag(command)
    add_engine_flags(command)


def show(result: pd.DataFrame, style: str = "table") -> None:
    from emdi.engine import under_spark_submit
    from emdi.render.summary import footnotes
    from emdi.render.tables import render

    print(render(result, style), flush=True)
    # spark-submit pours standard error into standard output, where a note would spoil CSV and JSON.
    for note in footnotes(result) if style == "table" or not under_spark_submit() else ():
        log.info("%s", note)


def _top(view: str, style: str = "table", **options: Any) -> None:
    """Rank regions by their fixes."""
    show(emdi.open(view, **take_engine(options)).top(**options), style)


def _mean(view: str, style: str = "table", **options: Any) -> None:
    """Average a variable per region."""
    show(emdi.open(view, **take_engine(options)).mean(**options), style)


def _compare(style: str = "table", **options: Any) -> None:
    """Measure one view's answers against another's."""
    show(emdi.compare(**options), style)
