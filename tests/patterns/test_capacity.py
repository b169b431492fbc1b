"""The simulator and the Petri net, against the recurrence written out plainly."""

import heapq
import json
from collections import Counter, defaultdict
from xml.etree import ElementTree

import numpy as np
import pytest

from emdi import patterns
from emdi.patterns.capacity import draw_h, finish_times_h
from emdi.patterns.topology import Grid

NS = {"": "http://www.pnml.org/version-2009/grammar/pnml"}


def recurrence(compute_h, rows, columns, sync):
    spots, times = [(row, column) for row in range(rows) for column in range(columns)], [[0.0] * (rows * columns)]
    for step, own in enumerate(compute_h):
        times.append([
            max(step, *(t for t, (r, c) in zip(times[-1], spots, strict=True) if sync == "global" or max(abs(r - row), abs(c - column)) <= 1)) + hours
            for (row, column), hours in zip(spots, own, strict=True)
        ])  # fmt: skip
    return np.array(times[1:])


def fire(pnml, names, compute_h, merge=False):
    """Play the token game. With `merge`, a region's neighbours share one place."""
    page = ElementTree.fromstring(pnml).find("net/page", NS)

    def place(name):
        return "all_to_" + name.split("_")[-1] if merge and name.startswith("from_") else name

    tokens, takes, gives = Counter(), defaultdict(Counter), defaultdict(Counter)
    for node in page.findall("place", NS):
        tokens[place(node.get("id"))] += int(node.findtext("initialMarking/text", namespaces=NS))
    delays = {node.get("id"): node.find("toolspecific/delay", NS) for node in page.findall("transition", NS)}
    for arc in page.findall("arc", NS):
        source, target = arc.get("source"), arc.get("target")
        takes[target][place(source)] += 1
        gives[source][place(target)] += 1
    now_h, events, ends = 0.0, [], defaultdict(list)
    while True:
        for name, delay in delays.items():
            if len(ends[name]) < len(compute_h) and all(tokens[p] >= count for p, count in takes[name].items()):
                tokens.subtract(takes[name])
                is_fixed = delay.get("kind") == "fixed"
                hours = float(delay.get("mean_h")) if is_fixed else compute_h[len(ends[name]), names.index(name[8:])]
                ends[name].append(now_h + hours)
                heapq.heappush(events, (now_h + hours, name))
        if not events:
            return np.array([ends[f"compute_{name}"] for name in names]).T
        now_h, name = heapq.heappop(events)
        tokens.update(gives[name])


@pytest.mark.parametrize("sync", ["local", "global"])
@pytest.mark.parametrize("grid, ratio", [("1x1", 0.8), ("1x4", 3), ("3x4", 5), ("4x4", 14)])
def test_the_simulator_and_the_net_both_give_the_recurrence(grid, ratio, sync):
    tiles = Grid.parse(grid)
    compute_h = draw_h(len(tiles), ratio, 1.0, 40, 3)
    expected = recurrence(compute_h, tiles.rows, tiles.columns, sync)
    np.testing.assert_allclose(finish_times_h(compute_h, tiles.neighbours, sync), expected)
    np.testing.assert_allclose(fire(patterns.petri_net(grid, sync=sync), tiles.names, compute_h), expected)
    run = patterns.simulate(grid, ratio=ratio, sigma=1, sync=sync, steps=40, seed=3)
    assert run.t_step_h == pytest.approx(max(expected.max() / 40, 1))
    assert run.f_miss == pytest.approx(
        np.mean([hours > step + 1 for step, row in enumerate(expected) for hours in row])
    )


def test_one_merged_place_for_the_neighbours_is_not_equivalent():
    tiles, compute_h = Grid(4, 4), draw_h(16, 14, 1.0, 40, 3)
    merged = fire(patterns.petri_net("4x4"), tiles.names, compute_h, merge=True)
    assert (merged < recurrence(compute_h, 4, 4, "local") - 0.1).any()


@pytest.mark.parametrize("ratio, expected", [(5, (1, 0)), (25, (1, 0)), (50, (2, 1))])
def test_without_spread(command, ratio, expected):
    status, output, _ = command(
        "patterns", "simulate", "--grid", "5x5", "--ratio", ratio, "--sigma", 0, "--sync", "global", "--format", "json"
    )
    assert status == 0 and (json.loads(output)["t_step_h"], json.loads(output)["f_miss"]) == expected


def test_negative_draws_count_as_no_time():
    times_h = draw_h(100, 100, 1.0, 2000, 0)
    assert times_h.min() == 0 and np.mean(times_h == 0) == pytest.approx(0.1587, abs=0.004)
    assert times_h.mean() == pytest.approx(1.0833, abs=0.01)


def test_what_the_paper_reports():
    def verdicts(grid, ratio, sigma):
        return [patterns.simulate(grid, ratio=ratio, sigma=sigma, sync=sync).keeps_pace for sync in ("local", "global")]

    assert verdicts("5x5", 12, 0.25) == verdicts("4x4", 11, 0.25) == verdicts("3x3", 6, 0.25) == [True, True]
    assert verdicts("4x4", 11.5, 0.25) == verdicts("3x3", 6.8, 0.25) == verdicts("5x5", 9, 1) == [True, False]
    assert verdicts("3x3", 7.5, 0.25) == verdicts("5x5", 11, 1) == [False, False]


def test_the_fewest_nodes(command):
    assert patterns.fewest_nodes(ratio=12, sigma=0).grid == "3x4"
    local, whole = json.loads(command("patterns", "plan", "--ratio", 9.8, "--sigma", 1, "--format", "json")[1])
    assert local["keeps_pace"] and whole["keeps_pace"] and local["nodes"] <= 25 < whole["nodes"]
    assert patterns.simulate(whole["grid"], ratio=9.8, sigma=1, sync="global").t_step_h == whole["t_step_h"]
    assert not any(patterns.simulate(grid, ratio=9.8, sigma=1).keeps_pace for grid in ("4x4", "3x6", "4x5"))


@pytest.mark.parametrize(
    "words, message",
    [
        ("simulate --grid 5 --ratio 1", "rows by columns"),
        ("simulate --grid 0x3 --ratio 1", "rows by columns"),
        ("simulate --grid 999x999 --ratio 1", "the limit is 2,500"),
        ("simulate --grid 3x3", "--grid and --ratio"),
        ("simulate --grid 3x3 --ratio nan", "--ratio"),
        ("simulate --grid 3x3 --ratio 1 --sigma -1", "--sigma"),
        ("simulate --grid 3x3 --ratio 1 --steps 0", "--steps"),
        ("simulate --grid 50x50 --ratio 1 --steps 999999", "--steps is from 1 to 20,000"),
        ("simulate --grid 3x3 --ratio 1 --seed -1", "--seed"),
        ("plan --ratio 9000", "No grid"),
    ],
)
def test_bad_input(command, words, message):
    status, output, errors = command("patterns", *words.split())
    assert (status, output) == (2, "") and message in errors
