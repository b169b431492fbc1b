"""`emdi enrich`."""

from __future__ import annotations

import logging
from typing import Any

import emdi
from emdi.cli.parsing import Pairs, Parser, add_command, add_engine_flags

log = logging.getLogger("emdi")


def register(commands: Any) -> None:
    command = add_command(commands, "enrich", _enrich, needed=("traces", "out"))
    add = command.add_argument
    add("--out", metavar="VIEW", help="folder to write the view to")
    add("--overwrite", action="store_true", help="replace the view if it exists")
    add("--append", action="store_true", help="add to the view, skipping traces that it already holds")
    add_trace_flags(command)
    add_region_flags(command)
    add_environment_flags(command)
    add = command.add_argument_group("join").add_argument
    add(
        "--method",
        choices=("nearest", "linear", "sketch", "cartesian", "sedona"),
        help="default: nearest, which is exact",
    )
    add("--precision", type=int, metavar="N", help="geohash length, of the column and of sketches (default: 6)")
    add("--sketch-stat", choices=("mean", "min", "max", "median"), help="default: mean")
    add("--force", action="store_true", help="run --method cartesian even if it would take hours")
    add_engine_flags(command)


def add_trace_flags(command: Parser) -> None:
    add = command.add_argument_group("traces").add_argument
    add("--traces", nargs="+", action="extend", metavar="PATH", help="CSV, Parquet or GPX: files, folders or globs")
    add("--trace-format", choices=("participact",), help="a known layout without a header")
    add(
        "--columns",
        action=Pairs,
        metavar="ROLE=COLUMN",
        help="lon, lat, time, user, accuracy; by name or position from 1",
    )
    add("--timezone", metavar="ZONE", help="zone of times that name none, and of local_time")
    add(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, epoch-s, epoch-ms, excel, or a strftime pattern",
    )
    add("--ignore-offset", action="store_true", help="the times' Z or offset is false; read them in --timezone")
    add("--encoding", metavar="NAME", help="of text files (default: utf-8)")
    add("--max-accuracy-m", type=float, metavar="M", help="reject fixes whose stated accuracy is worse")


def add_region_flags(command: Parser) -> None:
    add = command.add_argument_group("regions").add_argument
    add("--regions", nargs="+", action="extend", metavar="PATH", help="GeoJSON, shapefile, GeoPackage, GeoParquet, ...")
    add("--region-name", metavar="FIELD", help="the field with each region's name (default: name)")
    add("--region-layer", metavar="NAME", help="the layer, where a file has several")


def add_environment_flags(command: Parser) -> None:
    """Add `--environment`, and the flags that `environment_options` takes."""
    add = command.add_argument_group("environment").add_argument
    add(
        "--environment",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="grids or stations; the first with a value wins",
    )
    add_grid_flags(add)
    add("--static", action="store_true", help="the values hold at all times")
    add("--max-time-gap", metavar="DURATION", help="how far an instant reaches, such as 90min (default: half a step)")
    add = command.add_argument_group("stations and other tables of the environment").add_argument
    add("--max-distance-km", type=float, metavar="KM", help="how far a station reaches (default: 10)")
    add("--stations", metavar="FILE", help="the stations' coordinates, where the readings lack them")
    add("--environment-timezone", metavar="ZONE", help="zone of station times that name none")
    add("--environment-time-format", metavar="FORMAT", help="as --time-format")
    add("--environment-encoding", metavar="NAME", help="default: that of --encoding")
    add(
        "--environment-columns",
        action=Pairs,
        metavar="ROLE=COLUMN",
        help="site, time, lon, lat, variable, value, unit, start, end",
    )
    add("--environment-kind", choices=("grid", "stations"), help="what a table is, where EMDI guesses wrong")
    add("--missing-value", dest="missing_values", action="append", metavar="TEXT", help="one more mark for no value")


def add_grid_flags(add: Any) -> None:
    add("--variable", dest="variables", action="append", metavar="SOURCE[=NAME]", help="repeatable (default: all)")
    add("--unit", dest="units", action=Pairs, metavar="NAME=UNIT", help="the stored unit, where the file gives none")
    add("--select", action=Pairs, metavar="KEY=VALUE", help="pick a level or member, such as level=850")
    add("--period", choices=("instant", "hour", "day", "month", "year"), help="what each stamp stands for")
    add("--hour-ending", action="store_true", help="each value is the hour before its stamp")


def _enrich(**options: Any) -> None:
    """Give each fix its region and its air, and write the view."""
    view = emdi.enrich(**options)
    log.info("\n%s", view.summary())
