"""Made-up trips, and a brute-force count that shares no code with EMDI."""

from collections import defaultdict

import geohash
import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-01T08:00:00Z")
# The size of a geohash of six characters, and the centre of one in Bologna.
WIDE, HIGH = 360 / 2**15, 180 / 2**15
LAT, LON = geohash.decode("srbj45")


def place(x, y=0):
    return LON + x * WIDE, LAT + y * HIGH


def cell(x, y=0):
    return geohash.encode(*place(x, y)[::-1], 6)


def box(columns, rows=1):
    return (*place(-0.5, -0.5), *place(columns - 0.5, rows - 0.5))


def trace(user, spots, start_min=0, every_min=2):
    """A spot is a column, or a column and a row."""
    lon, lat = zip(*(place(*np.atleast_1d(spot)) for spot in spots), strict=True)
    time = START + pd.to_timedelta(start_min + every_min * np.arange(len(spots)), "min")
    return pd.DataFrame({"user": str(user), "time": time, "lon": lon, "lat": lat})


def traces(*routes, **timing):
    return pd.concat([trace(user, spots, **timing) for user, spots in enumerate(routes)], ignore_index=True)


def wanderers(seed, people=24, side=5, hours=3):
    """People follow a few shared routes, with stays, turns back, jumps across town and gaps."""
    random, frames = np.random.default_rng(seed), []
    routes = [np.cumsum(random.integers(-1, 2, (14, 2)), axis=0) % side for _ in range(3)]
    for user in range(people):
        spots = []
        while len(spots) < 20 * hours:
            route, first = routes[random.integers(3)], random.integers(10)
            spots += list(route[first : first + random.integers(2, 14)])
            if random.random() < 0.3:
                spots += spots[-2:] * random.integers(1, 4)
        frame = trace(user, spots, random.integers(30), 3)
        frames.append(frame[(random.random(len(frame)) > 0.05) & (np.arange(len(frame)) // 6 != random.integers(12))])
    return pd.concat(frames).sample(frac=1, random_state=seed).reset_index(drop=True)


def brute_force(fixes, least, *, closed=True, precision=6, step="1h", gap="15min", value=None):
    """Return {(step, cells): (support, people, mean)} for clean fixes, and the support of every run of cells."""
    trips = []
    for user, own in fixes.sort_values("time").assign(step=lambda f: f["time"].dt.floor(step)).groupby("user"):
        begins = own["time"].diff().gt(pd.Timedelta(gap)) | own["step"].ne(own["step"].shift())
        values = own[value] if value else own["lon"]
        for is_new, at, lon, lat, amount in zip(begins, own["step"], own["lon"], own["lat"], values, strict=True):
            if is_new:
                trips.append((at, user, [], []))
            if trips[-1][2][-1:] != [name := geohash.encode(lat, lon, precision)]:
                trips[-1][2].append(name)
                trips[-1][3].append([])
            trips[-1][3][-1].append(amount)
    runs = defaultdict(lambda: defaultdict(set))
    for number, (at, _, cells, _) in enumerate(trips):
        for first in range(len(cells)):
            for stop in range(first + 1, len(cells) + 1):
                runs[at, tuple(cells[first:stop])][number].update(range(first, stop))
    support = {key: len(held) for key, held in runs.items()}
    frequent = {key for key, count in support.items() if count >= least and len(key[1]) > 1}
    absorbed = {
        (at, cells[first:stop])
        for at, cells in (frequent if closed else ())
        for first in range(len(cells))
        for stop in range(first + 2, len(cells) + 1)
        if stop - first < len(cells) and support[at, cells[first:stop]] == support[at, cells]
    }
    found = {}
    for key in frequent - absorbed:
        found[key] = support[key], len({trips[number][1] for number in runs[key]})
        if value:
            amounts = [a for n, visits in runs[key].items() for v in visits for a in trips[n][3][v] if not np.isnan(a)]
            found[key] += (np.mean(amounts) if amounts else np.nan,)
    return found, support


def as_dict(frame, *more):
    columns = zip(*(frame[name] for name in ("support", "people", *more)), strict=True)
    found = {(step, tuple(cells)): row for step, cells, row in zip(frame["step"], frame["cells"], columns, strict=True)}
    assert len(found) == len(frame), "a pattern is there twice"
    return found


def columns_of(result):
    """Return {columns: support}, for patterns along the first row of cells."""
    column = {cell(x): x for x in range(-5, 100)}
    return {tuple(column[name] for name in cells): row[0] for (_, cells), row in as_dict(result.to_pandas()).items()}
