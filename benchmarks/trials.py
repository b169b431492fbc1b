"""1,000 seeded trials of `--max-error`: how often the intervals hold the truth, and how many bytes they read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

import emdi
from emdi.synthetic import files
from emdi.synthetic.city import City

LAYOUTS = ("time-sorted", "clustered", "shuffled", "by-person")
_VIEWS_PER_LAYOUT, _SEEDS_PER_VIEW, _FIXES = 25, 5, 1_000_000
_MAX_ERRORS = {"mean": 0.01, "top": 0.03}


def make_view(folder: Path, layout: str, fixes: int, seed: int) -> emdi.View:
    city = City(seed=seed)
    traces = pa.concat_tables(city.fixes(fixes, 3000))
    if layout == "clustered":
        traces = traces.take(np.lexsort((traces["lon"].to_numpy(), traces["lat"].to_numpy().round(2))))
    elif layout != "time-sorted":
        traces = (
            traces.sort_by("user")
            if layout == "by-person"
            else traces.take(np.random.default_rng(seed).permutation(fixes))
        )
    air, districts = folder.with_suffix(".nc"), folder.with_suffix(".geojson")
    lon, lat = city.axes(0.01)
    files.write_netcdf(air, "pm10", city.air_ugm3(*np.meshgrid(lon, lat)), city.hours, lon, lat)
    files.write_geojson(districts, city.districts(6), {"name": list("ABCDEF")})
    return emdi.enrich(traces, air, districts, out=folder, overwrite=True, engine="embedded")


def run_trials(scratch: Path) -> pd.DataFrame:
    """Trials on one view share its stored sample, so they are spread over a hundred views."""
    rows, folder = [], scratch / "trials"
    for number in range(_VIEWS_PER_LAYOUT * len(LAYOUTS)):
        layout = LAYOUTS[number % len(LAYOUTS)]
        view = make_view(folder, layout, _FIXES, number)
        view_bytes = sum(file.stat().st_size for file in folder.glob("part-*"))
        everything = pd.read_parquet(folder, columns=["region", "pm10"])
        truths = {
            "mean": everything.groupby("region").pm10.mean(),
            "top": everything[everything.pm10 >= 20].region.value_counts(),
        }
        for query, measure in (("mean", "mean"), ("top", "fixes")):
            _, exact_bytes = _counting_reads(view, query)
            for seed in range(_SEEDS_PER_VIEW):
                answer, read_bytes = _counting_reads(view, query, max_error=_MAX_ERRORS[query], seed=seed)
                truth, value, low, high = (
                    truths[query][answer.region].values,
                    *(answer[measure + end] for end in ("", "_low", "_high")),
                )
                rows.append({
                    "layout": layout,
                    "query": query,
                    "coverage": ((low <= truth) & (truth <= high)).mean(),
                    "met": (np.maximum(value - low, high - value) / value <= _MAX_ERRORS[query]).all(),
                    "exact": answer.attrs["qos"]["exact"],
                    "view_share": read_bytes / view_bytes,
                    "exact_share": read_bytes / exact_bytes,
                })  # fmt: skip
    return pd.DataFrame(rows)


def _counting_reads(view: emdi.View, query: str, **goal: Any) -> tuple[pd.DataFrame, int]:
    """The embedded engine is in this process, so the kernel's count covers all that a query reads."""
    before = psutil.Process().io_counters().read_chars
    answer = view.mean("pm10", **goal) if query == "mean" else view.top(3, where="pm10 >= 20", **goal)
    return answer, psutil.Process().io_counters().read_chars - before
