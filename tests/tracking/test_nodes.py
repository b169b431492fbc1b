"""Faults, on a simulated clock, and the format of messages."""

import doctest
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from emdi import InputError
from emdi.tracking import Message, Network, Observer, Tracker, api, network, nodes
from tests.processes import run
from tests.tracking.support import FUNCTIONS, POLICIES, Live

HOUR_S, HEARTBEAT_HOURS = 3600, 12


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("function", ["max", "sum", "median"])
def test_the_bound_is_back_within_a_heartbeat_of_any_fault(policy, function):
    dice, stations, delta = np.random.default_rng(3), "abcd", 12 if function == "sum" else 3
    values = 8 * np.sin(np.arange(900) * np.pi / 12)[:, None] + dice.normal(0, 0.5, (900, 4)).cumsum(axis=0)
    plan = Network(stations, function=function, topology="tree")
    live = Live(plan, delta, HEARTBEAT_HOURS * HOUR_S, policy=policy)
    last_fault, broken = -HEARTBEAT_HOURS, 0
    for hour, row in enumerate(values):
        fault = hour // 40 % 4 if hour % 40 in range(30, 36) else None
        victim = list(plan.parent)[hour // 40 % len(plan.parent)]
        live.lose = lambda node, message, fault=fault, victim=victim: fault == 0 or (fault == 1 and node == victim)
        if fault == 2:
            live.relays |= {name: plan.relay(name, heartbeat_s=live.heartbeat_s) for name in ("relay-1.1", "relay-2")}
        if fault == 3:
            live.tracker = plan.tracker(heartbeat_s=live.heartbeat_s)
            live.observers["a"] = plan.observer("a", delta, policy=policy, heartbeat_s=live.heartbeat_s)
        last_fault = last_fault if fault is None else hour
        held = live.step(hour * HOUR_S, dict(zip(stations, row, strict=True)))
        is_within = held is not None and abs(held - FUNCTIONS[function](row, axis=0)) <= delta
        broken += not is_within
        if hour >= last_fault + HEARTBEAT_HOURS:
            assert is_within and not live.tracker.in_doubt, hour
    assert broken > 20


def test_a_lost_message_of_auto_is_noticed_at_the_next():
    observer, tracker = Observer("a", 1, heartbeat_s=100), Tracker(["a"], heartbeat_s=100)
    tracker.receive(*observer.observe(0, 10))
    assert observer.observe(1, 20) and not tracker.in_doubt
    tracker.receive(*observer.observe(2, 30))
    assert tracker.in_doubt == ["a"]
    tracker.receive(*observer.tick(100))
    assert (tracker.value(100), tracker.in_doubt) == (30, [])


def test_a_dead_station_is_dropped_after_three_heartbeats_and_one_that_left_is_not_missed():
    live = Live(Network("abc"), 1, heartbeat_s=10)
    assert live.step(0, {"a": 50, "b": 30, "c": 10}) == 50
    assert (live.step(1, leaving="a"), live.tracker.in_doubt) == (30, [])
    del live.observers["b"]
    assert [live.step(time_s) for time_s in (10, 20, 30, 31)] == [30, 30, 30, 10]
    assert (live.tracker.in_doubt, live.relays["relay-1"].in_doubt) == (["relay-1"], ["b"])


def test_repeated_and_late_messages_are_ignored():
    observer, tracker = Observer("a", 1), Tracker(["a"])
    first, second = observer.observe(0, 10) + observer.observe(1, 20)
    for message in (first, second, second, first):
        tracker.receive(message)
    assert (tracker.value(2), tracker.in_doubt) == (20, [])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Observer("a", -1), "0 or more"),
        (lambda: Observer("a", float("nan")), "0 or more"),
        (lambda: Observer("a", 1, policy="offline"), "one of deadband"),
        (lambda: Observer("a", 1, function="sum"), "give stations="),
        (lambda: Observer("a", 1).observe(0, float("inf")), "the limit is"),
        (lambda: Observer("a", 1).observe(1.7e12, 1), "seconds since 1970"),
        (lambda: Tracker(["a"]).receive(*Observer("b", 1).observe(0, 1)), "hears a, not 'b'"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"value": float("nan")},
        {"value": "7"},
        {"kind": "model"},
        {"kind": []},
        {"source": 1},
        {"extra": 1},
        {"source": "a" * 5000},
    ],
)
def test_a_bad_message_is_refused(change):
    good = {"format": 1, "source": "a", "kind": "value", "sequence": 1, "time_s": 0, "value": 7}
    assert Message.from_bytes(json.dumps(good).encode()).value == 7
    for payload in (json.dumps(good | change).encode(), b"\xff", b"[" * 4000, b"7"):
        with pytest.raises(InputError, match="A message"):
            Message.from_bytes(payload)


def test_stored_messages_of_format_1_give_the_values_they_gave():
    """Stations and trackers are updated at different times, so the predictor is part of the format."""
    lines = Path(__file__).with_name("messages_format_1.jsonl").read_text().splitlines()
    tracker, kinds = Tracker(["a", "relay-1", "d"], function="mean"), set()
    for entry in map(json.loads, lines):
        tracker.receive(message := Message.from_bytes(json.dumps(entry["message"]).encode()))
        kinds.add((message.kind, message.daily or len(message.state) > 20))
        assert tracker.value(message.time_s + HOUR_S) == entry["an_hour_later"]
    assert {("value", False), ("model", False), ("learn", True), ("aggregate", True)} <= kinds


def test_a_gateway_loads_no_engine_and_no_compiler():
    script = """
import sys
from emdi.tracking import Network
assert Network("ab").observer("a", 1).observe(0, 1)
print(*{"pyspark", "xarray", "numba", "pandas", "pyarrow", "paho"} & set(sys.modules))
"""
    assert run(sys.executable, "-c", script).strip() == ""


@pytest.mark.parametrize("module", [api, network, nodes])
def test_the_docstrings_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed
