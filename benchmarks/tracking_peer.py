"""What a skilled user would write instead of `emdi track`: Arrow reads, and Numba runs a deadband on a broom.

Usage: tracking_peer.py VARIABLE DELTA FILE...   It tracks the max over two relays, and checks nothing in the files.
"""

import json
import sys

import numba
import numpy as np
import pyarrow as pa
from pyarrow import csv


@numba.njit(cache=True)
def broom(order, time, station, value, stations, delta):
    last, held = np.full(stations, -np.inf), np.full(stations, -np.inf)
    messages, tracked, worst = 0, np.nan, 0.0
    for position, row in enumerate(order):
        last[station[row]] = value[row]
        if abs(value[row] - held[station[row]]) > delta:
            held[station[row]] = value[row]
            messages += 1
        if position + 1 == len(order) or time[order[position + 1]] != time[row]:
            highest = held.max()
            messages += 2 * (highest != tracked)
            tracked, worst = highest, max(worst, abs(highest - last.max()))
    return messages, worst


def main(variable, delta, *files):
    is_beijing = "PRSA" in files[0]
    labels = ["station", "year", "month", "day", "hour"] if is_beijing else ["site", "time"]
    types = {labels[0]: pa.dictionary(pa.int32(), pa.string()), variable: pa.float64()}
    options = csv.ConvertOptions(include_columns=[*labels, variable], column_types=types)
    table = pa.concat_tables(csv.read_csv(file, convert_options=options) for file in files).drop_null()
    site, *parts = (table[name].combine_chunks() for name in labels)
    time = parts[0].to_numpy().view(np.int64)
    for part in parts[1:]:
        time = time * 100 + part.to_numpy()
    rows = np.argsort(time, kind="stable"), time, site.indices.to_numpy(), table[variable].to_numpy()
    messages, worst = broom(*rows, len(site.dictionary), float(delta))
    print(json.dumps({"messages": messages, "max_error": worst}))


if __name__ == "__main__":
    main(*sys.argv[1:])
