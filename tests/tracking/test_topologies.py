import numpy as np
import pandas as pd
import pytest

from emdi import InputError
from emdi.tracking import Network, Observer, Relay, Tracker, track
from tests.tracking.support import changes, deadband

WALKS = np.random.default_rng(0).normal(size=(400, 4)).cumsum(axis=0)


def run(values=WALKS, delta=2, **options):
    return track(values, delta=delta, policy="deadband", **options)


def held(delta=2):
    return np.column_stack([deadband(column, delta) for column in WALKS.T])


def sent(result):
    return dict(zip(result.links["from"], result.links["messages"], strict=True))


def test_separate_chains_carry_every_message_over_every_hop():
    stations = sum(map(changes, held().T))
    result = run(topology="chain", relays=3)
    assert (result.station_messages, result.messages) == (stations, 4 * stations)


def test_each_hop_of_an_even_split_tracks_the_hop_before():
    first = deadband(WALKS[:, 0], 1)
    second = deadband(first, 1)
    result = run(WALKS[:, 0], topology="chain", relays=1, split="even")
    assert sent(result) == {"s1": changes(first), "relay-1": changes(second)}


def test_spending_all_on_the_first_hop_is_cheapest():
    first, even, *random = (
        run(topology="chain", split=split, seed=seed).messages
        for split, seed in [("first", 0), ("even", 0), ("random", 0), ("random", 0), ("random", 1)]
    )
    assert first < min(even, *random)
    assert random[0] == random[1] != random[2]


@pytest.mark.parametrize("function", ["max", "min", "median", "mean", "sum"])
def test_a_broom_sends_on_only_when_its_aggregate_changes(function):
    stations = held(2 / 4 if function == "sum" else 2)
    expected = sum(map(changes, stations.T)) + 2 * changes(getattr(np, function)(stations, axis=1))
    assert run(function=function).messages == expected


def test_a_tree_aggregates_at_each_inner_node():
    found = sent(run(topology="tree"))
    assert found["relay-1.1"] == changes(held()[:, :2].max(axis=1))
    assert found["relay-1.2"] == changes(held()[:, 2:].max(axis=1))
    assert found["relay-2"] == changes(held().max(axis=1))


def test_a_median_is_taken_only_where_all_stations_meet():
    found = sent(run(topology="tree", function="median"))
    assert found["relay-1.1"] == found["s1"] + found["s2"]
    assert found["relay-2"] == changes(np.median(held(), axis=1))


def test_a_tracker_refuses_the_median_of_medians():
    relay, tracker = Relay("west", ["a"], function="median"), Tracker(["west", "east"], function="median")
    relay.receive(*Observer("a", 1).observe(0, 5))
    with pytest.raises(InputError, match="Let west forward"):
        tracker.receive(*relay.tick(0))


def test_a_graph_is_reduced_to_paths_of_fewest_hops_and_inner_nodes_observe(tmp_path):
    (tmp_path / "links.csv").write_text("From;To\ns1;s2\nS2;hub\ns3;hub\ns1;s4\ns4;s3\nhub;base\nspare;hub\n")
    result = run(links=tmp_path / "links.csv", tracker="base")
    assert dict(zip(result.links["from"], result.links["to"], strict=True)) == {
        "s1": "s2",
        "s2": "hub",
        "s3": "hub",
        "s4": "s3",
        "hub": "base",
    }
    assert sent(result)["s2"] == changes(held()[:, :2].max(axis=1))
    baseline = run(links=tmp_path / "links.csv", tracker="base", topology="chain")
    assert baseline.messages == np.dot(list(map(changes, held().T)), [3, 2, 2, 3])


def test_stations_may_have_the_names_of_relays():
    rows = pd.DataFrame({"site": ["tracker", "relay-1"], "time": [0, 0], "level": [1, 9]})
    assert track(rows, "level", delta=1).messages == 4


def test_a_station_leaves_when_its_reading_is_too_old_and_joins_again():
    values = np.array([[50, 1], [np.nan, 1], [np.nan, 1], [np.nan, 1], [49, 1]])
    assert list(run(values).series["tracked"]) == [50] * 5
    result = run(values, max_age="2h", relays=0)
    assert list(result.series["tracked"]) == [50, 50, 1, 1, 49]
    assert sent(result) == {"s1": 3, "s2": 1}


def test_a_smaller_delta_takes_effect_without_a_new_reading():
    values = np.array([[10, 0], [14, 0], [np.nan, 0], [np.nan, 0]])
    assert list(run(values, delta=5, delta_from={2: 1}).series["tracked"]) == [10, 10, 14, 14]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relays": -1}, "from 0 to 64"),
        ({"relays": 10**9}, "from 0 to 64"),
        ({"topology": "ring"}, "one of chain"),
        ({"function": "p101"}, "such as p90"),
        ({"fanout": 2}, "goes with --topology tree"),
        ({"links": [("a", "tracker")]}, "No links lead from b"),
        ({"links": [("a", "b")]}, "Give --tracker one of: a, b"),
        ({"links": [("a", "b")], "relays": 1}, "leave out --relays"),
    ],
)
def test_a_network_that_cannot_be_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Network(["a", "b"], **options)
