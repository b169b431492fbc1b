import pandas as pd
import pytest
import shapely

import emdi
from tests.support import grid, regions

HOSTILE = "</script><img src=x onerror=alert(1)>=$a$"


@pytest.fixture(scope="session")
def village(tmp_path_factory):
    """Six people stay in two regions for three hours. One more is alone, in a third and at night."""
    rows = [
        (f"person-{i}", lon, f"2024-03-01T{hour}:{minute:02}Z")
        for i in range(6)
        for hour in (10, 11, 12)
        for minute, lon in ((0, 10.0), (10, 10.0), (20, 11.0))
    ]
    rows += [("loner-77", 12.0, f"2024-03-01T10:{i // 60:02}:{i % 60:02}Z") for i in range(777)]
    rows += [("loner-77", 10.0, f"2024-03-01T22:{minute:02}Z") for minute in (0, 10)]
    traces = pd.DataFrame(rows, columns=["user", "lon", "time"]).assign(lat=44.0)
    names = ("Low", HOSTILE, "Lonely", "Empty")
    shapes = regions(**{name: shapely.box(9.5 + i, 43.5, 10.5 + i, 44.5) for i, name in enumerate(names)})
    out = tmp_path_factory.mktemp("village") / "view"
    emdi.enrich(traces, grid([[10, 30, 61.7]] * 2, lon=(10, 11, 12)), shapes.assign(side=list("WWEE")), out=out)
    return out
