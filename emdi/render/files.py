"""Write a finished output whole or not at all."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from emdi.collect.columnar import geo_metadata
from emdi.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from emdi.collect.paths import PathLike


def check_suffix(path: PathLike, suffixes: Sequence[str], flag: str = "--out") -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"{flag} {path} must end in one of {listing(suffixes)}.")
    return suffix


def write_file(path: PathLike, content: bytes) -> None:
    target = Path(path).expanduser()
    if any((folder / "_emdi.json").exists() for folder in target.resolve().parents[:2]):
        raise InputError(f"{target} is inside a view, which would then no longer open. Write it elsewhere.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror}.") from error


def as_parquet(table: pd.DataFrame, shapes: np.ndarray) -> bytes:
    """GeoParquet. The columns go over one by one, so that the frame's `attrs` stay behind."""
    columns = {name: pa.array(column) for name, column in table.items()}
    layer = pa.table({**columns, "geometry": pa.array(shapely.to_wkb(shapes), pa.binary())})
    pq.write_table(
        layer.replace_schema_metadata(geo_metadata("geometry", "OGC:CRS84")), sink := pa.BufferOutputStream()
    )
    return sink.getvalue().to_pybytes()
