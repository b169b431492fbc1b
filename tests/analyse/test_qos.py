import numpy as np
import pandas as pd
import pytest
import shapely

import emdi
from benchmarks.trials import make_view, run_trials
from emdi.analyse import qos
from tests.support import regions


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qos") / "view"
    make_view(folder, "time-sorted", fixes=600_000, seed=0)
    return folder


def test_a_sampled_answer_has_intervals_and_no_people(stored, each_engine):
    view = emdi.open(stored, engine=each_engine)
    top, truth = view.top(4, max_error="5%", seed=3), view.top(9).set_index("region")
    assert list(top) == ["region", "fixes", "people", "fixes_low", "fixes_high", "rank_settled"]
    assert top.people.isna().all() and not top.attrs["qos"]["exact"]
    assert ((top.fixes_high - top.fixes) / top.fixes).max() <= 0.05
    np.testing.assert_allclose(top.fixes, truth.fixes[top.region], rtol=0.08)
    assert top.equals(emdi.open(stored, engine="embedded").top(4, max_error=0.05, seed=3))


def test_ranks_are_unsettled_where_intervals_overlap(stored):
    means = emdi.open(stored).mean("pm10", by="floor(hour(time) / 4)", max_error="5%")
    overlaps = (means.mean_low.values[:, None] <= means.mean_high.values) & (
        means.mean_high.values[:, None] >= means.mean_low.values
    )
    assert list(means.rank_settled) == list(overlaps.sum(axis=1) == 1)
    assert 0 < means.rank_settled.sum() < len(means)


@pytest.mark.parametrize(
    "goal", [{"max_error": "0.01%"}, {"deadline": "10min"}, {"deadline": "10min", "max_error": "20%"}]
)
def test_the_answer_is_exact_when_only_that_will_do_or_when_it_fits(stored, goal):
    view = emdi.open(stored)
    top = view.top(**goal)
    assert top.attrs["qos"]["exact"] and not top.attrs["qos"]["misses"]
    assert top[["region", "fixes", "people"]].equals(view.top())
    assert list(top.fixes_low) == list(top.fixes_high) == list(top.fixes)


@pytest.mark.parametrize(
    ("deadline_s", "share", "miss_count"), [(0.5, 0.02, 2), (6, 0.08, 1), (30, 0.16, 1), (100, 1, 0)]
)
def test_the_planner_spends_the_deadline_and_says_what_it_missed(stored, monkeypatch, deadline_s, share, miss_count):
    now, read = [0.0], qos._Sample.read

    def takes_a_second_a_slice(sample, count):
        now[0] += count
        read(sample, count)

    monkeypatch.setattr(qos._Sample, "read", takes_a_second_a_slice)
    monkeypatch.setattr(qos._Clock, "spent_s", property(lambda clock: now[0]))
    outcome = emdi.open(stored).mean("pm10", max_error="0.01%", deadline=deadline_s).attrs["qos"]
    assert outcome["share"] == pytest.approx(share, abs=0.021) and len(outcome["misses"]) == miss_count


def test_a_region_too_small_to_be_sampled_is_not_lost(tmp_path):
    traces = pd.DataFrame({"lon": np.r_[np.full(300_000, 0.5), 1.5], "lat": 0.5, "speed": 5.0})
    view = emdi.enrich(
        traces, regions=regions(big=shapely.box(0, 0, 1, 1), tiny=shapely.box(1, 0, 2, 1)), out=tmp_path / "view"
    )
    assert list(view.mean("speed", max_error="5%").region) == ["big", "tiny"]


@pytest.mark.parametrize("goal", [{"max_error": "1"}, {"max_error": "some"}, {"deadline": "2"}, {"deadline": "0s"}])
def test_a_goal_needs_its_unit(stored, goal):
    with pytest.raises(emdi.InputError, match="--max-error|--deadline"):
        emdi.open(stored).top(**goal)


@pytest.mark.slow
def test_a_thousand_trials_cover_the_truth(tmp_path):
    trials = run_trials(tmp_path)
    assert len(trials) == 1000
    assert (trials.groupby(["layout", "query"]).coverage.mean() >= 0.93).all()
    assert trials.met.all() and not trials.exact.any()
    assert trials.view_share.max() <= 0.2
