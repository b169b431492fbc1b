"""What all queries share: the user's filter and grouping, over the view's columns, its levels and local time."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from emdi import engine
from emdi.collect import zones
from emdi.errors import InputError, first_line, listing
from emdi.view.dataset import Dataset, Query

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

MAX_EXPRESSION_CHARACTERS = 100_000
MAX_EXPRESSION_DEPTH = 50
_TOKENS = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|`((?:[^`]|``)+)`|(\w+)")


@dataclass(frozen=True)
class Selection:
    """The fixes that a query is about, and what it groups them by."""

    view: Dataset
    where: str | None = None
    by: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.by is None and not self.view.manifest["regions"]:
            raise InputError("This view has no regions. Group by something else, as in --by geohash.")
        for text in filter(None, (self.where, self.by)):
            depth = deepest = 0
            for bracket in re.findall(r"[()]", _TOKENS.sub("", text[:MAX_EXPRESSION_CHARACTERS])):
                depth += 1 if bracket == "(" else -1
                deepest = max(deepest, depth)
            if len(text) > MAX_EXPRESSION_CHARACTERS or deepest > MAX_EXPRESSION_DEPTH:
                raise InputError(
                    f"An expression may have {MAX_EXPRESSION_CHARACTERS:,} characters and {MAX_EXPRESSION_DEPTH} "
                    "levels of brackets at most."
                )

    @property
    def levels(self) -> list[str]:
        return (self.view.manifest["regions"] or {}).get("levels", [])

    @property
    def names(self) -> list[str]:
        return [*self.view.schema.names, "local_time", *self.levels]

    def column(self, wanted: str) -> str | None:
        """Find a column in any letter case, as Spark SQL does."""
        return next((name for name in self.names if name.lower() == wanted.strip().lower()), None)

    @property
    def key_name(self) -> str:
        return "region" if self.by is None else self.column(self.by) or self.by

    @property
    def key(self) -> str:
        """The grouping, as SQL."""
        if self.by is None:
            return "region_id"
        return engine.quoted(name) if (name := self.column(self.by)) else self.by

    def mentioned(self) -> list[str]:
        tokens = _TOKENS.findall(f"{self.where or ''} {self.key}")
        found = (self.column(ticked.replace("``", "`") or word) for ticked, word in tokens)
        return list(dict.fromkeys(filter(None, found)))

    def run(
        self,
        columns: Sequence[str],
        query: Callable[[DataFrame, Column], DataFrame],
        run: Callable[[Sequence[str], Query], pa.Table] | None = None,
    ) -> pa.Table:
        """Run `query` on the selected fixes and their key. `columns` are those it needs besides."""
        from pyspark.errors import PySparkException
        from pyspark.sql import functions as sql

        wanted = list(dict.fromkeys([*self.mentioned(), *columns]))
        levels = [name for name in wanted if name in self.levels]
        stored = [{"local_time": "time"}.get(name, "region_id" if name in levels else name) for name in wanted]
        local_time = self._local_time() if "local_time" in wanted else None

        def whole(frame: DataFrame) -> DataFrame:
            if levels and (regions := self.view.regions()):
                lookup = engine.from_arrow(self.view.spark, regions.select(["region_id", *levels]))
                frame = engine.with_lookup(frame, lookup, "region_id")
            if local_time:
                frame = frame.withColumn("local_time", sql.expr(local_time))
            return query(frame.where(sql.expr(self.where)) if self.where else frame, sql.expr(self.key))

        try:
            return (run or self.view.run)(list(dict.fromkeys(stored)) or ["lon"], whole)
        except PySparkException as error:
            given = [f"--{flag} {text!r}" for flag, text in (("where", self.where), ("by", self.by)) if text]
            if not given or "Traceback" in str(error):
                raise
            raise InputError(
                f"{' with '.join(given)} failed: {first_line(error)[:300]}. Expressions are Spark SQL, with text in "
                f"single quotes, over the columns {listing(self.names, 60)}."
            ) from None

    def _local_time(self) -> str:
        """Return the SQL for the clock time in the view's zone. No step of it depends on the session's zone."""
        if (zone := zones.zone_name(self.timezone) if self.timezone else self.view.zone()) is None:
            raise InputError(
                "This view's times came with offsets but no zone, so local_time is not defined. "
                "Add --timezone, as in --timezone America/Chicago, here or to enrich."
            )
        offset_s = 60 * (zones.fixed_offset_minutes(zone) or 0)
        seconds = f"cast(unix_micros(time) as decimal(24, 0)) / 1000000 + {offset_s}"
        clock = f"TIMESTAMP_NTZ '1970-01-01 00:00:00' + make_dt_interval(0, 0, 0, {seconds})"
        return clock if offset_s or zone == "UTC" else f"convert_timezone('UTC', '{zone}', {clock})"
