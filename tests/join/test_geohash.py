import geohash as reference
import numpy as np
import pytest

from emdi.join import geohash


@pytest.mark.parametrize("precision", range(1, 13))
def test_equals_python_geohash(precision):
    random = np.random.default_rng(precision)
    edges = random.integers(-(2**12), 2**12, (2, 500)) / 2**12
    lon = np.r_[random.uniform(-180, 180, 2000), edges[0] * 180, 0, -180, 180, -1e-12, 179.9999999]
    lat = np.r_[random.uniform(-90, 90, 2000), edges[1] * 90, 0, -90, 0, -1e-12, 89.9999999]
    expected = [reference.encode(y, x, precision) for x, y in zip(lon, lat, strict=True)]
    assert geohash.encode(lon, lat, precision).to_pylist() == expected


def test_the_north_pole_is_in_the_top_row():
    assert geohash.encode(np.array([179.9999]), np.array([90.0]), 4).to_pylist() == ["zzzz"]
