"""Geohash cells: as column and row numbers, as one integer, and as the usual text."""

import numpy as np
import pyarrow as pa

from emdi.jit import at, inline, kernel

MAX_PRECISION = 12
_ALPHABET = np.frombuffer(b"0123456789bcdefghjkmnpqrstuvwxyz", np.uint8)


@inline
def cell(degrees: float, limit: float, bits: int) -> int:
    """Return the cell of a longitude (limit 180) or latitude (90) after halving the world `bits` times."""
    half = 1 << (bits - 1)
    return min(int(np.floor(degrees / limit * half)) + half, 2 * half - 1)


@inline
def _spread(bits: int) -> int:
    """Put a zero between each two bits."""
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


@kernel
def codes(lon: np.ndarray, lat: np.ndarray, precision: int) -> np.ndarray:
    """Return each point's geohash as an integer of five bits a character."""
    out = np.empty(len(lon), np.int64)
    for i in range(len(lon)):
        column = cell(-180.0 if lon[i] == 180 else lon[i], 180.0, 30)
        out[i] = (_spread(column) << 1 | _spread(cell(lat[i], 90.0, 30))) >> (60 - 5 * precision)
    return out


@kernel
def _characters(code: np.ndarray, precision: int) -> np.ndarray:
    out = np.empty((len(code), precision), np.uint8)
    for i in range(len(code)):
        for place in range(precision):
            out[i, place] = at(_ALPHABET, code[i] >> 5 * (precision - 1 - place) & 31)
    return out


def encode(lon: np.ndarray, lat: np.ndarray, precision: int) -> pa.Array:
    offsets = np.arange(0, (len(lon) + 1) * precision, precision, dtype=np.int32)
    characters = _characters(codes(lon, lat, precision), precision)
    return pa.Array.from_buffers(pa.string(), len(lon), [None, pa.py_buffer(offsets), pa.py_buffer(characters.ravel())])
