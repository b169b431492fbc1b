"""Cleaning, and where trips end."""

import pandas as pd
import pytest

import emdi
from emdi import patterns
from tests.patterns.reference import START, columns_of, trace, traces


def mine(fixes, **options):
    return patterns.mine(fixes, min_support=1, engine="embedded", **options)


@pytest.mark.parametrize(
    "spots, trips, dropped",
    [
        ([0, 1, 90, 2, 3], {(0, 1, 2, 3)}, 1),
        ([0, 1, 90, 91, 90, 2, 3], {(0, 1, 2, 3)}, 3),
        ([90, 0, 1, 2], {(0, 1, 2)}, 1),
        ([20, 0, 1, 2], {(0, 1, 2)}, 1),
        ([0, 90, 1, 2], {(0, 1, 2)}, 1),
        ([0, 90, 91, 1, 2], {(1, 2), (90, 91)}, 1),
        ([0, 1, 2, 90], {(0, 1, 2)}, 1),
        ([0, 1, 90, 91, 92, 93, 94], {(0, 1), (90, 91, 92, 93, 94)}, 0),
        ([0, 11, 22], {(0, 11, 22)}, 0),  # 9.6 km in two minutes, where the flat distance would say 13.4
    ],
)
def test_impossible_speed(spots, trips, dropped):
    result = mine(trace("a", spots))
    assert (set(columns_of(result)), result.metadata["counts"].get("too_fast", 0)) == (trips, dropped)


def test_a_trip_ends_after_a_longer_gap_and_at_the_hour():
    fixes = trace("a", [0, 1, 2, 3, 4, 5, 6]).assign(time=START + pd.to_timedelta([0, 15, 31, 45, 59.5, 60, 61], "min"))
    assert set(columns_of(mine(fixes))) == {(0, 1), (2, 3, 4), (5, 6)}


def test_fixes_at_one_instant_give_one_result_in_any_order():
    fixes = pd.concat([trace("a", [0, 1, 2, 3]), trace("a", [1, 4, 2], start_min=0)])
    for seed in range(3):
        result = mine(fixes.sample(frac=1, random_state=seed))
        assert (columns_of(result), result.metadata["counts"]["same_instant"]) == ({(0, 1, 2, 3): 1}, 3)


def test_days_follow_the_local_clock():
    fixes = trace("a", [0, 1, 2, 3], start_min=15 * 60 - 4)  # across midnight in Rome
    found = mine(fixes, step="1d", timezone="Europe/Rome").to_pandas()
    assert sorted(found["step"]) == list(pd.to_datetime(["2024-02-29T23:00Z", "2024-03-01T23:00Z"]))


def test_fixes_without_a_user_are_counted_and_join_no_trip():
    fixes = traces([0, 1], [2, 3])
    result = mine(fixes.assign(user=["a", "a", None, None]))
    assert columns_of(result) == {(0, 1): 1} and "2 have no user" in result.summary()
    with pytest.raises(emdi.InputError, match="No fix has a user"):
        mine(fixes.assign(user=pd.array([None] * 4, "string")))
    with pytest.raises(emdi.InputError, match="no user column"):
        mine(fixes.drop(columns="user"))
