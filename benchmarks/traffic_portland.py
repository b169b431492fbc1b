"""Portland's I-205 files as a folder for `emdi traffic evaluate`: python -m benchmarks.traffic_portland SOURCE OUT."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

_ZONE = "America/Los_Angeles"
_INTERVAL = pd.Timedelta("20s")
# The files give neither. These are assumed, and not fitted to the labels.
_LIMIT_KMH, _LANE_VPH = 88.5, 2000


def _station_of(source: Path) -> pd.Series:
    return pd.read_csv(source / "freeway_detectors.csv", dtype=str).set_index("detectorid")["stationid"]


def network_text(source: Path, detectors: list[str] | None = None) -> str:
    """A section for each station that has one of the detectors. It runs to the next such station."""
    stations, station_of = (
        pd.read_csv(source / "freeway_stations.csv", dtype=str).set_index("stationid"),
        _station_of(source),
    )
    station_of = station_of if detectors is None else station_of[detectors]
    lines = [
        f'name = "I-205, Portland"\ntimezone = "{_ZONE}"\n[readings]\ninterval_s = 20',
        f'speed_unit = "mph"\ntimezone = "{_ZONE}"\n[sections]',
    ]
    for name, own in station_of.groupby(station_of):
        ahead = stations.loc[name, "downstream"]
        while ahead != "0" and ahead not in set(station_of):
            ahead = stations.loc[ahead, "downstream"]
        ends = (name, name if ahead == "0" else ahead)
        line = [[float(part) for part in stations.loc[end, "latlon"].split(",")[::-1]] for end in ends]
        lanes = int(stations.loc[name, "numberlanes"])
        lines.append(
            f"{name} = {{ lanes = {lanes}, limit_kmh = {_LIMIT_KMH}, capacity_vph = {lanes * _LANE_VPH}, "
            f"line = {line}, sensors = {json.dumps(list(own.index))}, next = {json.dumps([ahead] * (ahead != '0'))} }}"
        )
    return "\n".join(lines) + "\n"


def convert(source: Path, out: Path) -> None:
    """An incident is a run of labelled rows at one station, with no gap in time."""
    speed, volume, label = (
        pd.read_csv(source / f"{name}.csv.gz", index_col=0) for name in ("speed", "volume", "label")
    )
    times = pd.to_datetime(speed.index).tz_localize(_ZONE).tz_convert("UTC")
    (out / "readings").mkdir(parents=True)
    readings = {
        "sensor": np.tile(speed.columns, len(times)),
        "time": times.repeat(speed.shape[1]),
        "count": volume[speed.columns].to_numpy().ravel(),
        "speed_mph": speed.to_numpy().ravel(),
    }
    pd.DataFrame(readings).to_parquet(out / "readings/i205.parquet")
    (out / "network.toml").write_text(network_text(source, list(speed.columns)))
    incidents = []
    for station, labelled in label.T.groupby(_station_of(source)).any().iterrows():
        stamps = times[labelled.to_numpy()].to_series()
        runs = stamps.groupby((stamps.diff() != _INTERVAL).cumsum())
        incidents += [(station, run.min(), run.max() + _INTERVAL) for _, run in runs]
    pd.DataFrame(incidents, columns=["section", "start", "end"]).to_csv(out / "incidents.csv", index=False)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
