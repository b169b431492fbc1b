"""The Python API. The command and the jobs call these same functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from emdi import engine as engines
from emdi.analyse import accuracy, qos, ranking
from emdi.analyse.query import Selection
from emdi.collect import paths
from emdi.collect.environment import open_environment
from emdi.collect.model import EnvironmentOptions
from emdi.collect.paths import PathLike
from emdi.collect.periods import duration_us
from emdi.collect.regions import read_regions
from emdi.collect.spark_frames import is_spark_frame
from emdi.collect.traces import TraceOptions, as_list, open_traces
from emdi.errors import InputError
from emdi.join.plan import RESERVED
from emdi.join.prepare import JoinOptions
from emdi.render.summary import summarise
from emdi.view.build import Request, build
from emdi.view.dataset import Dataset, Stored
from emdi.view.store import Destination

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession

Engine = Literal["embedded", "spark"]
Period = Literal["instant", "hour", "day", "month", "year"]
Variables = str | Iterable[str] | Mapping[str, str | None]


class View:
    """Fixes with their region and their air. Get one from `enrich` or `open`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def top(
        self,
        n: int = 10,
        *,
        where: str | None = None,
        by: str | None = None,
        timezone: str | None = None,
        max_error: str | float | None = None,
        deadline: str | float | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Rank the regions, or the groups of `by`, by their fixes. Columns: `region`, `fixes`, `people`.

        With `max_error` ("1%") or `deadline` ("2s") the answer may come from a sample, and carries 95% intervals.
        """
        selection, goal = Selection(self._dataset, where, by, timezone), qos.Goal.of(max_error, deadline, seed)
        return qos.top(selection, n, goal) if goal else ranking.top(selection, n)

    def mean(
        self,
        variable: str,
        *,
        where: str | None = None,
        by: str | None = None,
        timezone: str | None = None,
        max_error: str | float | None = None,
        deadline: str | float | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Average a variable over the fixes that have a value. Columns: `region`, `mean`, `fixes`."""
        selection, goal = Selection(self._dataset, where, by, timezone), qos.Goal.of(max_error, deadline, seed)
        return qos.mean(selection, variable, goal) if goal else ranking.mean(selection, variable)

    @property
    def df(self) -> DataFrame:
        """The rows as a Spark DataFrame."""
        return self._dataset.frame(self._dataset.schema.names)

    def to_pandas(self) -> pd.DataFrame:
        """Return all rows in memory."""
        return self._dataset.to_arrow().to_pandas()

    def rejected(self) -> pd.DataFrame:
        """Return the rows that are not in the view. Columns: `file`, `line`, `reason`, `row`."""
        return self._dataset.rejected().to_pandas()

    def regions(self) -> pd.DataFrame:
        """Return each region's `region_id`, `region`, coarser levels and `geometry` (WKB)."""
        if (table := self._dataset.regions(geometry=True)) is None:
            raise InputError("This view has no regions.")
        return table.to_pandas()

    @property
    def metadata(self) -> dict[str, Any]:
        """What `_emdi.json` holds: options, variables and counts."""
        return self._dataset.counted()

    def summary(self) -> str:
        """Say what was read, rejected and matched, and what each variable is."""
        return summarise(self.metadata)

    def __repr__(self) -> str:
        place = self._dataset.folder if isinstance(self._dataset, Stored) else "not written"
        return f"<emdi.View ({place}): {', '.join(self._dataset.schema.names)}>"


def open(
    view: PathLike, *, engine: Engine | None = None, master: str | None = None, spark: SparkSession | None = None
) -> View:
    """Open a view that `enrich` wrote."""
    return View(Stored(paths.locate(view), lambda: engines.session(engine, master, spark)))


def enrich(
    traces: Any,
    environment: Any = None,
    regions: Any = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    append: bool = False,
    trace_format: Literal["participact"] | None = None,
    columns: Mapping[str, str | int] | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    ignore_offset: bool = False,
    encoding: str = "utf-8",
    max_accuracy_m: float | None = None,
    region_name: str | None = None,
    region_layer: str | None = None,
    variables: Variables | None = None,
    units: Mapping[str, str] | None = None,
    select: Mapping[str, str | float] | None = None,
    period: Period | None = None,
    hour_ending: bool = False,
    static: bool = False,
    max_time_gap: str | None = None,
    max_distance_km: float = 10.0,
    stations: Any = None,
    environment_kind: Literal["grid", "stations"] | None = None,
    environment_columns: Mapping[str, str | int] | None = None,
    environment_timezone: str | None = None,
    environment_time_format: str | None = None,
    environment_encoding: str | None = None,
    missing_values: Iterable[str | float] = (),
    method: Literal["nearest", "linear", "sketch", "cartesian", "sedona"] = "nearest",
    precision: int = 6,
    sketch_stat: Literal["mean", "min", "max", "median"] = "mean",
    force: bool = False,
    engine: Engine | None = None,
    master: str | None = None,
    spark: SparkSession | None = None,
) -> View:
    """Give every fix its region and the environment's values at its place and time.

    `traces` are paths, pandas or GeoPandas frames, or a Spark DataFrame; `environment` paths, xarray objects or
    frames; `regions` paths or GeoDataFrames. The keywords are the flags of `emdi enrich`. With `out` the view is
    written there; without, nothing is written and each query reads the traces afresh.

    Raises `InputError`, with the cause and the fix, for input that cannot be used.
    """
    if out is None and (overwrite or append):
        raise InputError("overwrite and append need a place to write to: give out.")
    if spark is None and is_spark_frame(traces):
        spark = traces.sparkSession
    request = Request(
        traces=traces,
        environment=environment,
        regions=regions,
        region_name=region_name,
        region_layer=region_layer,
        trace_options=TraceOptions(
            trace_format, dict(columns or {}), timezone, time_format, ignore_offset, encoding, max_accuracy_m
        ),
        environment_options=EnvironmentOptions(
            variables=_pairs(variables),
            units=dict(units or {}),
            select=_texts(select),
            period=period,
            hour_ending=hour_ending,
            static=static,
            max_time_gap_us=None if max_time_gap is None else duration_us(max_time_gap, "--max-time-gap"),
            max_distance_km=max_distance_km,
            kind=environment_kind,
            stations=stations,
            timezone=environment_timezone,
            time_format=environment_time_format,
            columns=dict(environment_columns or {}),
            missing_values=tuple(map(str, [missing_values] if isinstance(missing_values, str) else missing_values)),
            encoding=environment_encoding or encoding,
        ),
        join_options=JoinOptions(method, precision, sketch_stat),
        force=force,
    )
    destination = None if out is None else Destination(out, overwrite=overwrite, append=append)
    if method == "sedona":
        if engine == "embedded":
            raise InputError("--method sedona runs on Apache Spark. Leave out --engine embedded.")
        return View(build(request, destination, lambda: engines.sedona_session(master, spark)))
    return View(build(request, destination, lambda: engines.session(engine, master, spark)))


def compare(
    view: View | PathLike,
    reference: View | PathLike,
    *,
    variable: str | None = None,
    n: int | None = None,
    where: str | None = None,
    by: str | None = None,
    timezone: str | None = None,
    engine: Engine | None = None,
    master: str | None = None,
) -> pd.DataFrame:
    """Measure a view against a reference, over the reference's top `n` groups or all: a row for each variable."""
    views = (one if isinstance(one, View) else open(one, engine=engine, master=master) for one in (view, reference))
    first, second = (Selection(one._dataset, where, by, timezone) for one in views)
    return accuracy.compare(first, second, variable, n)


def inspect(
    path: PathLike,
    *,
    kind: Literal["traces", "environment", "regions"] | None = None,
    columns: Mapping[str, str | int] | None = None,
    stations: Any = None,
    encoding: str = "utf-8",
) -> list[dict[str, Any]]:
    """Report what EMDI sees in each file behind a path, and the flags to use it. No engine is started."""
    from emdi import inspection

    trace_options = TraceOptions(columns=dict(columns or {}), encoding=encoding)
    return inspection.inspect(path, kind, trace_options, EnvironmentOptions(stations=stations, encoding=encoding))


def convert(
    environment: Any,
    out: PathLike,
    *,
    format: Literal["parquet", "csv"] | None = None,
    bbox: Sequence[float] | None = None,
    variables: Variables | None = None,
    units: Mapping[str, str] | None = None,
    select: Mapping[str, str | float] | None = None,
    period: Period | None = None,
    hour_ending: bool = False,
    engine: Engine | None = None,
    master: str | None = None,
    spark: SparkSession | None = None,
) -> int:
    """Write grids as a tidy table, and return its rows. With an engine or a session, its tasks do the decoding."""
    from emdi.collect.convert import convert_grids

    if bbox is not None and len(bbox) != 4:
        raise InputError("--bbox is four numbers: west,south,east,north.")
    options = EnvironmentOptions(_pairs(variables), dict(units or {}), _texts(select), period, hour_ending)
    found = open_environment(as_list(environment), options, (*RESERVED, "time_end"))

    def run(count: int, work: Callable[[int], int]) -> list[int]:
        if engine or master or spark:
            return engines.run_items(engines.session(engine, master, spark), count, work)
        return list(map(work, range(count)))

    return convert_grids(found, paths.locate(out), format, bbox, run)


def fetch(
    source: Literal["cams-europe", "cams-global", "era5", "bologna"],
    traces: Any,
    regions: Any = None,
    *,
    out: PathLike | None = None,
    variables: str | Sequence[str] = (),
    max_size_mb: float = 2000,
    deadline: str = "1h",
    dry_run: bool = False,
    url: str | None = None,
    region_name: str | None = None,
    region_layer: str | None = None,
    **trace_options: Any,
) -> list[Path]:
    """Download data for the places and days of the traces, and return its files. Traces are read as by `enrich`."""
    from emdi.download.footprint import footprint
    from emdi.download.run import check_source, fetch_areas

    check_source(source)
    deadline_s = duration_us(deadline, "--deadline") / 1e6
    if is_spark_frame(traces) or not (opened := open_traces(traces, TraceOptions(**trace_options), RESERVED)):
        raise InputError("fetch reads the traces itself. Give their files or a pandas frame.")
    shapes = read_regions(as_list(regions), region_name, region_layer, (), named=False) if as_list(regions) else None
    names = [variables] if isinstance(variables, str) else variables
    limits = {"deadline_s": deadline_s, "max_size_mb": max_size_mb}
    return fetch_areas(
        source, footprint(opened, shapes), Path(out or source), names, url=url, dry_run=dry_run, **limits
    )


def _texts(values: Mapping[str, str | float] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (values or {}).items()}


def _pairs(variables: Variables | None) -> tuple[tuple[str, str | None], ...]:
    if isinstance(variables, Mapping):
        return tuple(variables.items())
    parts = (text.partition("=") for text in ([variables] if isinstance(variables, str) else variables or ()))
    return tuple((source.strip(), name.strip() or None) for source, _, name in parts)
