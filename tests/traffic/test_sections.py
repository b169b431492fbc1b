import numpy as np
import pandas as pd
import pytest

from emdi import InputError
from tests.traffic.support import FREE, START, accident, assert_same, loops, replay, rows


def test_measures_agree_with_pandas_on_shuffled_readings_with_gaps_duplicates_and_outliers(network):
    rng = np.random.default_rng(0)
    clean = pd.concat([loops(name, FREE, 0, 3000) for name in "abc"], ignore_index=True).sample(
        frac=0.7, random_state=1
    )
    size = len(clean)
    clean = clean.assign(
        count=rng.integers(1, 7, size), speed_kmh=rng.integers(5, 120, size), occupancy_pct=rng.integers(1, 60, size)
    )
    odd = pd.concat(
        [clean[:20].assign(count=255), clean[20:40].assign(speed_kmh=255), clean[40:60].assign(occupancy_pct=-5)]
    )
    results = replay(pd.concat([clean, clean[100:150], odd]).sample(frac=1, random_state=2), network())

    keyed = clean.assign(
        time=clean["time"].dt.floor("30s") + pd.Timedelta("30s"),
        section=clean["sensor"].str[0],
        pace=clean["count"] / clean["speed_kmh"],
    )
    lanes = (
        keyed.groupby(["time", "section", "sensor"])[["count", "occupancy_pct"]]
        .mean()
        .groupby(["time", "section"])
        .mean()
    )
    whole = keyed.groupby(["time", "section"])
    found = results.table("sections").astype({"section": str}).set_index(["time", "section"])
    assert list(found.index) == list(lanes.index)
    speed = whole["count"].sum() / whole["pace"].sum()
    expected = {
        "demand_vph": lanes["count"] * 720,
        "occupancy_pct": lanes["occupancy_pct"],
        "speed_kmh": speed,
        "density_vpkm": lanes["count"] * 720 / speed,
        "coverage": whole.size() / 6,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6)
    assert (results.counts["duplicates"], results.counts["outliers"], results.counts["rows"]) == (50, 60, size + 110)


@pytest.mark.parametrize(("limit", "grade"), [(120, "low"), (80, "medium"), (60, "high")])
def test_speed_is_graded_against_the_sections_own_limit(network, limit, grade):
    sections = replay(loops("a", (3, 50, 10), 0, 30), network(("limit_kmh = 80", f"limit_kmh = {limit}"))).table(
        "sections"
    )
    assert list(sections["speed"]) == [grade]


def test_demand_counts_only_the_time_that_was_covered(network):
    one_reading = loops("b", (4, 70, 14), 0, 10)
    assert rows(replay(one_reading, network()).table("sections"), "time", "demand_vph", "capacity_vph") == [
        (30, 2880, 2820)
    ]


def test_readings_of_twenty_seconds_count_in_the_window_where_they_end(network):
    readings = loops("a", (6, 70, 10), 0, 120).query("time.dt.second % 20 == 0")
    sections = replay(readings, network(("interval_s = 10", "interval_s = 20"))).table("sections")
    assert rows(sections, "time", "readings", "demand_vph") == [
        (30, 2, 2160),
        (60, 4, 2160),
        (90, 2, 2160),
        (120, 4, 2160),
    ]


@pytest.mark.parametrize("frozen", [(5, 20, 50), (0, np.nan, 0)])
def test_a_stuck_loop_is_left_out(network, frozen):
    readings = loops("a", FREE, 0, 300)
    readings.loc[readings["sensor"] == "a-L2", ["count", "speed_kmh", "occupancy_pct"]] = frozen
    last = replay(readings, network()).table("sections").iloc[-1]
    assert (last["demand_vph"], round(last["speed_kmh"]), last["stuck"], last["coverage"]) == (2160, 75, 3, 0.5)


def test_an_empty_road_is_not_a_stuck_loop(network):
    results = replay(loops("a", (0, np.nan, 0), 0, 300), network())
    assert results.counts["stuck"] == 0
    assert set(rows(results.table("sections"), "demand_vph", "speed", "density")) == {(0, None, "low")}


def test_a_wrong_interval_is_refused_because_it_would_scale_demand(network):
    with pytest.raises(InputError, match="interval_s"):
        replay(accident().query("time.dt.second == 0"), network())


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_result(network, tmp_path):
    readings = accident()
    local = readings.assign(time=(readings["time"] + pd.Timedelta("1h")).dt.strftime("%d/%m/%Y %H:%M:%S"))
    local.columns = ["Detector ID", "Start Time", "Volume", "Speed (km/h)", "Occupancy (%)"]
    (file := tmp_path / "saved.csv").write_text(
        "\ufeffLoops of the A-8\n\n" + local.to_csv(sep=";", decimal=",", index=False) + ";;;;\n"
    )
    with pytest.raises(InputError, match="day-first"):
        replay(file, network())
    with pytest.raises(InputError, match="--timezone"):
        replay(file, network(), time_format="day-first")
    assert_same(replay(file, network(), timezone="Europe/Madrid", time_format="day-first"), replay(readings, network()))


def test_units_and_stamps_at_the_end_of_the_interval(network):
    readings = loops("a", (3, 50, 0.1), 10, 40).rename(columns={"speed_kmh": "speed", "occupancy_pct": "occupancy"})
    feed = 'interval_s = 10\nspeed_unit = "mph"\noccupancy_unit = "fraction"\nstamp = "end"'
    (found,) = rows(
        replay(readings, network(("interval_s = 10", feed))).table("sections"), "time", "speed_kmh", "occupancy_pct"
    )
    assert found == pytest.approx((30, 80.47, 10), abs=0.02)


def test_bad_rows_are_kept_with_their_lines_however_the_file_is_split(network, tmp_path, monkeypatch):
    monkeypatch.setattr("emdi.traffic.batch._BLOCK_BYTES", 2000)
    lines = accident().to_csv(index=False).splitlines()
    bad = {
        5: f"nobody,{START},1,2,3",
        150: "a-L1,soon,1,2,3",
        151: f"a-L1,{START},,2,3",
        300: f"a-L1,{START},1,fast,3",
        400: "a-L1,7",
    }
    for line, text in bad.items():
        lines.insert(line - 1, text)
    (file := tmp_path / "readings.csv").write_text("\n".join(lines))
    results = replay(file, network())
    refused = results.table("rejected")
    assert dict(zip(refused["line"], refused["row"], strict=True)) == bad
    assert list(refused["reason"]) == [
        "unknown sensor",
        "unreadable time",
        "no count",
        "speed is not a number",
        "too few fields",
    ]
    assert (results.counts["rows"], results.counts["readings"]) == (485, 480)
    assert_same(results, replay(accident(), network()))


def test_readings_of_another_network_are_an_error(tmp_path):
    with pytest.raises(InputError, match="480 unknown sensor.*--network"):
        replay(accident(), None, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_portlands_raw_hour_is_read_as_it_is(data, tmp_path):
    from benchmarks.traffic_portland import network_text

    file = data / "traffic/portland_i205/freeway_loopdata_OneHour.csv.gz"
    (tmp_path / "network.toml").write_text(network_text(file.parent))
    results, raw = replay(file, tmp_path / "network.toml"), pd.read_csv(file)
    known = raw["detectorid"].isin(pd.read_csv(file.with_name("freeway_detectors.csv"))["detectorid"])
    assert (results.counts["rows"], results.counts["readings"]) == (len(raw), (known & raw["volume"].notna()).sum())
    assert 85 < results.table("sections")["speed_kmh"].median() < 110
