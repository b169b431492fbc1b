"""Geohash cells from their integer codes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from emdi.join import geohash


def centres(codes: np.ndarray, precision: int) -> tuple[np.ndarray, np.ndarray]:
    bits = 5 * precision
    aligned = codes << (60 - bits)
    lon_share = _squeezed(aligned >> 1) / 2**30 + 0.5 ** ((bits + 1) // 2 + 1)
    lat_share = _squeezed(aligned) / 2**30 + 0.5 ** (bits // 2 + 1)
    return lon_share * 360 - 180, lat_share * 180 - 90


def named(codes: pa.Array, precision: int) -> pa.DictionaryArray:
    """Return the codes as text. The dictionary holds no cell but theirs, since it goes into files as it is."""
    encoded = codes.dictionary_encode()
    text = geohash.encode(*centres(encoded.dictionary.to_numpy(), precision), precision)
    return pa.DictionaryArray.from_arrays(encoded.indices, text, safe=False)


def _squeezed(bits: np.ndarray) -> np.ndarray:
    """Keep every second bit."""
    bits = bits & 0x5555555555555555
    bits = (bits | bits >> 1) & 0x3333333333333333
    bits = (bits | bits >> 2) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF
    bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF
    return (bits | bits >> 16) & 0xFFFFFFFF
