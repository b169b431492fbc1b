"""A tiny network, and readings for it."""

import pandas as pd

from emdi import traffic

START = pd.Timestamp("2024-03-04T07:00:00Z")  # a Monday, 08:00 in Bilbao; a multiple of 180 s
# in -> a -> b -> c, and in -> x -> y -> c
NETWORK = """
name = "Test"
timezone = "Europe/Madrid"
[readings]
interval_s = 10
[sections]
in = { lanes = 2, limit_kmh = 80, capacity_vph = 7000, next = ["a", "x"], line = [[10.00, 44], [10.01, 44]] }
a = { lanes = 2, limit_kmh = 80, capacity_vph = 3600, next = ["b"], line = [[10.01, 44], [10.02, 44]] }
b = { lanes = 2, limit_kmh = 80, capacity_vph = 2820, next = ["c"], narrowing = true, line = [[10.02, 44], [10.03, 44]] }
c = { lanes = 2, limit_kmh = 80, capacity_vph = 3600, line = [[10.03, 44], [10.04, 44]] }
x = { lanes = 2, limit_kmh = 80, capacity_vph = 3600, next = ["y"], line = [[10.01, 44], [10.02, 44.9]] }
y = { lanes = 2, limit_kmh = 80, capacity_vph = 3600, next = ["c"], line = [[10.02, 44.9], [10.03, 44.9]] }
[areas]
main = ["a", "b"]
detour = ["x", "y"]
[slots]
morning = { days = ["mon"], start = "07:00", end = "09:00" }
night = { days = ["sun"], start = "22:00", end = "05:00" }
[routes]
through = { origin = "W", destination = "E", sections = ["in", "a", "b", "c"], vph = { morning = 1500, other = 100 } }
local = { origin = "W", destination = "M", sections = ["in", "a", "b"], vph = { morning = 500, other = 300 } }
around = { origin = "W", destination = "E", sections = ["in", "x", "y", "c"], vph = { other = 100 } }
[signs]
S1 = "in"
S2 = "in"
[plans]
divert = { problems = ["incident", "excess_demand"], areas = ["main"], priority = 1, route = "through", divert_to = "around", messages = { S1 = "USE DETOUR" } }
warn = { problems = ["incident"], areas = ["main"], messages = { S1 = "ACCIDENT", S2 = "SLOW DOWN" } }
limit = { problems = ["high_pollution"], areas = ["main"], messages = { S2 = "LIMIT 60" } }
"""
# Each lane's vehicles in 10 s, speed and occupancy.
FREE, QUEUE, EMPTIED, FULL = (3, 75, 10), (2, 12, 45), (1, 80, 3), (4, 70, 14)


def loops(section, state, start_s, stop_s):
    count, speed, occupancy = state
    # Real loops never repeat themselves exactly.
    rows = [
        (f"{section}-L{lane}", START + pd.Timedelta(seconds=second), count, speed + second // 10 % 2 / 100, occupancy)
        for second in range(start_s, stop_s, 10)
        for lane in (1, 2)
    ]
    return pd.DataFrame(rows, columns=["sensor", "time", "count", "speed_kmh", "occupancy_pct"])


def accident(start_s=300, stop_s=600, end_s=1200):
    """It lies between the loops of a and those of b."""
    parts = [loops(name, FREE, *span) for name in "ab" for span in ((0, start_s), (stop_s, end_s))]
    parts += [loops("a", QUEUE, start_s, stop_s), loops("b", EMPTIED, start_s, stop_s)]
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)


def replay(readings, network, **options):
    return traffic.replay(readings, network, **{"engine": "embedded", **options})


def rows(table, *columns):
    """With times as seconds from START."""
    table = table.assign(time=(table["time"] - START).dt.total_seconds())[list(columns)]
    return list(table.astype(object).where(table.notna(), None).itertuples(index=False, name=None))


def assert_same(one, other):
    for name in ("sections", "problems", "causes", "actions"):
        pd.testing.assert_frame_equal(one.table(name), other.table(name), check_exact=True)
