"""Tiny inputs, and plain references that share no code with EMDI."""

from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely
import xarray as xr

import emdi

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
NOON = "2024-03-01T12:00:00Z"


def regions(**shapes):
    return geopandas.GeoDataFrame({"name": list(shapes)}, geometry=list(shapes.values()), crs=4326)


WORLD = regions(world=shapely.box(-180, -90, 180, 90))


def fixes(*points):
    """Each point is (lon, lat) at NOON, or (lon, lat, time)."""
    frame = pd.DataFrame([(*point, NOON)[:3] for point in points], columns=["lon", "lat", "time"])
    return frame.assign(n=range(len(frame)))


def grid(values, lon=(10, 11), lat=(44, 45), time=None, name="pm10", unit="ug/m3", **attrs):
    """A regular grid. One number for each time fills that step."""
    coords = {"lat": np.array(lat, float), "lon": np.array(lon, float)}
    values = np.array(values, float)
    if time is not None:
        coords = {"time": pd.to_datetime(list(time), format="ISO8601"), **coords}
        values = values[:, None, None] if values.ndim == 1 else values
    values = np.broadcast_to(values, [len(axis) for axis in coords.values()]).copy()
    return xr.Dataset({name: (tuple(coords), values, {**({"units": unit} if unit else {}), **attrs})}, coords)


def probe(environment, *points, name=None, **options):
    """Return each point's value, or its status where it has none."""
    view = emdi.enrich(fixes(*points), environment, engine="embedded", **options)
    rows, name = view.to_pandas().sort_values("n"), name or next(iter(view.metadata["variables"]))
    assert list(rows[name].notna()) == list(rows[f"{name}_status"] == "ok")
    return [
        value if status == "ok" else status for value, status in zip(rows[name], rows[f"{name}_status"], strict=True)
    ]


def at_times(environment, *times, place=(10, 44), **options):
    return probe(environment, *((*place, time) for time in times), **options)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read_traces(traces, **options):
    """Return the rows and the rejected rows that these traces give."""
    view = emdi.enrich(traces, regions=WORLD, engine="embedded", **options)
    return view.to_pandas(), view.rejected()


def utc(*times):
    return list(pd.to_datetime(list(times), utc=True, format="ISO8601"))


def haversine_km(lon1, lat1, lon2, lat2):
    lon1, lat1, lon2, lat2 = map(np.radians, (lon1, lat1, lon2, lat2))
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(a))


def nearest_node(lon, lat, node_lon, node_lat):
    places, index = np.unique(np.column_stack([lon, lat]), axis=0, return_inverse=True)
    return np.array([haversine_km(x, y, node_lon, node_lat).argmin() for x, y in places])[index]


def in_order(frame):
    return frame.sort_values(list(frame.columns)).reset_index(drop=True)
