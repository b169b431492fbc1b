"""Coordinate systems, and points stored as geometry."""

from __future__ import annotations

import functools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from emdi.errors import InputError, first_line

EARTH_RADIUS_M = 6_371_008.8


def is_wgs84(crs: Any) -> bool:
    """Know the usual spellings without loading PROJ."""
    if isinstance(crs, dict):
        crs = "{authority}:{code}".format(**crs["id"]) if "id" in crs else ""
    return crs in ("EPSG:4326", "OGC:CRS84", "EPSG:4979", "OGC:CRS84h")


@functools.cache
def _transformer(crs: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"This coordinate system cannot be turned into degrees: {first_line(error)}.") from error


def to_degrees(x: np.ndarray, y: np.ndarray, crs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return WGS 84 longitude and latitude. Without a CRS the numbers are left as they are."""
    if crs is None or is_wgs84(crs):
        return x, y
    return _transformer(json.dumps(crs) if isinstance(crs, dict) else crs).transform(x, y)


def point_coordinates(column: pa.Array, crs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the degrees of WKB or GeoArrow points, NaN for anything else."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_struct(column.type):
        x, y = (axis.to_numpy(zero_copy_only=False) for axis in column.flatten()[:2])
        return to_degrees(x, y, crs)
    column = column.cast(pa.binary())
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    # Plain little-endian points, which is nearly every file, are read in place.
    if len(column) and not column.null_count and (np.diff(bounds) == 21).all():
        points = np.frombuffer(
            data, [("order", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")], len(column), bounds[0]
        )
        if (points["kind"] == 1).all():
            return to_degrees(points["x"].copy(), points["y"].copy(), crs)
    import shapely

    shapes = shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="ignore")
    shapes[shapely.is_empty(shapes)] = None
    return to_degrees(shapely.get_x(shapes), shapely.get_y(shapes), crs)


def unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Place points on the unit sphere, where the straight distance ranks them as the great-circle distance does."""
    lon_rad, lat_rad = np.radians(lon), np.radians(lat)
    cos_lat = np.cos(lat_rad)
    return np.stack([cos_lat * np.cos(lon_rad), cos_lat * np.sin(lon_rad), np.sin(lat_rad)], axis=-1)
