import itertools
import math

import numpy as np
import pytest

from emdi.tracking import Message, Network, Observer, Relay, Tracker, read_series, track
from tests.tracking.support import Live, changes, deadband, fewest_messages, opttrack


def one_link(values, delta, policy, **options):
    return track(np.array(values, float), delta=delta, policy=policy, relays=0, **options)


def test_the_deadband_sends_only_beyond_delta():
    result = one_link([10, 15, 5, 16, 11, 10], 5, "deadband")
    assert list(result.series["tracked"]) == [10, 10, 10, 16, 16, 10]
    assert (result.messages, result.max_error) == (3, 5)


@pytest.mark.parametrize("seed", range(20))
def test_each_policy_matches_its_definition_on_integers(seed):
    dice = np.random.default_rng(seed)
    delta = int(dice.choice([1, 2, 5, 16, 100]))
    values = np.cumsum(dice.integers(-delta, delta + 1, 60)) if seed % 2 else dice.integers(-delta - 1, delta + 2, 60)
    for policy, reference in (("deadband", deadband), ("opttrack", opttrack)):
        result, held = one_link(values, delta, policy, resolution=1), reference(values, delta)
        assert list(result.series["tracked"]) == held
        assert result.messages == changes(held)
    optimum = fewest_messages(values, delta)
    assert one_link(values, delta, "offline").messages == optimum
    for resolution in (1, None):
        result = one_link(values, delta, "opttrack", resolution=resolution)
        assert optimum <= result.messages <= optimum * (1 + math.floor(math.log2(2 * delta / result.resolution + 1)))


@pytest.mark.parametrize(("low", "high", "delta"), [(0, 17, 16), (1, 201, 100), (0, 2048, 1024), (20.03, 20.91, 0.5)])
def test_an_oscillation_ruins_the_deadband_but_not_opttrack_or_auto(low, high, delta):
    values = [low, high] * 1000
    assert one_link(values, delta, "offline").messages == 1
    assert one_link(values, delta, "deadband").messages == 2000
    result = one_link(values, delta, "opttrack")
    assert result.messages <= 1 + math.log2(2 * delta / result.resolution + 1)
    assert one_link(values, delta, "auto").messages < 30


def test_opttrack_states_its_resolution_and_keeps_to_it():
    values = np.random.default_rng(0).normal(size=200).cumsum()
    for asked, stated in ((None, 0.01), (0.25, 0.25)):
        result = one_link(values, 0.7, "opttrack", resolution=asked)
        steps = result.series["tracked"] / stated
        assert result.resolution == stated
        assert np.allclose(steps, np.round(steps))


def hot_days(days, seed=0):
    hours = np.arange(24 * days)
    return 8 * np.sin(hours * np.pi / 12) + np.random.default_rng(seed).normal(0, 0.3, len(hours)).cumsum()


def test_auto_learns_a_daily_wave_and_survives_a_wild_reading():
    values = hot_days(200)
    calm = one_link(values, 3, "auto").messages
    assert calm < one_link(values, 3, "deadband").messages / 8
    values[2000] = 1e6
    assert one_link(values, 3, "auto").messages < 1.5 * calm


def test_auto_drops_the_wave_in_a_long_gap():
    values = np.column_stack([hot_days(200), np.zeros(24 * 200)])
    before = track(values[: 24 * 100], delta=3, relays=0).messages
    values[24 * 100 :, 0] = np.nan
    assert track(values, delta=3, relays=0).messages <= before + 3


@pytest.mark.parametrize("seed", range(5))
def test_auto_costs_no_more_than_the_deadband_where_there_is_nothing_to_learn(seed):
    walks = np.random.default_rng(seed).normal(size=(3000, 10)).cumsum(axis=0)
    assert track(walks, delta=3).messages <= 1.02 * track(walks, delta=3, policy="deadband").messages


def test_auto_sends_one_number_and_the_receiver_learns_the_rest():
    observer, tracker, sent = Observer("a", 3), Tracker(["a"]), []
    for hour, value in enumerate(hot_days(40)):
        for message in observer.observe(hour * 3600, value):
            tracker.receive(message)
            sent.append(message)
        assert abs(tracker.value(hour * 3600) - value) <= 3
    assert sent[-1].daily
    assert not any(message.state for message in sent[1:])


@pytest.mark.parametrize("function", ["max", "min", "median", "mean"])
def test_a_relay_never_has_more_news_than_its_stations(function):
    values = np.column_stack([np.roll(hot_days(60, seed), seed) for seed in range(4)])
    result = track(values, function=function, delta=5, relays=1)
    assert result.station_messages < track(values, function=function, delta=5, policy="deadband").station_messages / 2
    assert result.messages <= 2 * result.station_messages
    live = Live(Network("abcd", function=function, relays=1), 5)
    held = [live.step(hour * 3600, dict(zip("abcd", row, strict=True))) for hour, row in enumerate(values)]
    assert held == list(result.series["tracked"])


def test_a_busy_relay_sends_a_plain_median_and_the_whole_day_once_it_is_quiet():
    names = [f"s{number}" for number in range(21)]
    relay, tracker = Relay("relay", names, function="median"), Tracker(["relay"], function="median")
    for level, name in enumerate(names):
        relay.receive(Message(name, "model", 1, 0.0, level, daily=True, state=(level, 0, 1, 0, 0, 8, 0, 0)))
    sizes = []
    for hour in range(48):
        for message in relay.tick(hour * 3600):
            tracker.receive(message)
            sizes.append(len(message.state))
        assert tracker.value(hour * 3600) == pytest.approx(10 + 8 * math.sin(hour * math.pi / 12), abs=1e-4)
    assert sizes == [1, 25]


@pytest.mark.parametrize("variable", "PM2.5 PM10 SO2 NO2 CO O3 TEMP PRES DEWP RAIN WSPM".split())
def test_auto_against_the_deadband_in_beijing(data, variable):
    readings = read_series(data / "series/beijing_air", variable)
    for topology, function in itertools.product(("chain", "broom", "tree"), ("max", "sum", "median")):
        auto, plain = (
            track(readings, delta="0.6sd", policy=policy, topology=topology, function=function)
            for policy in ("auto", "deadband")
        )
        assert auto.max_error <= auto.delta
        assert auto.messages <= 1.02 * plain.messages
        if variable == "TEMP" and function != "sum":
            assert 3 * auto.station_messages <= plain.station_messages
