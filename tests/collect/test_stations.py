import numpy as np
import pandas as pd
import pytest

import emdi
from tests.support import at_times, fixes, haversine_km, probe, write

LONG = """site,lon,lat,time,pm10 [ug/m3]
A,10.0,44.0,2024-03-01T11:00:00Z,11.5
A,10.0,44.0,2024-03-01T12:00:00Z,12.5
A,10.0,44.0,2024-03-01T13:00:00Z,
B,10.1,44.0,2024-03-01T11:00:00Z,21.5
B,10.1,44.0,2024-03-01T12:00:00Z,22.5
B,10.1,44.0,2024-03-01T13:00:00Z,23.5
"""
POINTS = [
    (10.01, 44),
    (10.09, 44),
    (10.01, 44, "2024-03-01T13:00Z"),
    (9.9, 44, "2024-03-01T13:00Z"),
    (11, 44),
    (10, 44, "2024-03-02T12:00Z"),
]
EXPECTED = [12.5, 22.5, 23.5, "no_data", "outside_area", "outside_period"]
SITES = "code;name;Latitude;Longitude\n001;A;44,0;10,0\n002;B;44,0;10,1\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeffAir quality, March\r\n\r\n" + text.replace("\n", "\r\n") + ",,,,\r\nSource: the agency\r\n",
        lambda text: text.replace("00Z,\n", "00Z,-9999\n"),
        lambda text: text.replace("00Z,\n", "00Z,n/a\n"),
        lambda text: text.replace(" [ug/m3]\n", "\n,deg,deg,,ug/m3\n") + "Total,,,,91.5\n",
        lambda text: text.replace("pm10 [ug/m3]", "parameter,unit,value").replace("Z,", "Z,PM10,µg/m³,"),
    ],
)
def test_the_nearest_station_that_has_a_value(change, tmp_path):
    assert probe(write(tmp_path / "air.csv", change(LONG)), *POINTS) == EXPECTED


def test_coordinates_in_a_second_file(tmp_path):
    options = {
        "stations": write(tmp_path / "sites.csv", SITES),
        "units": {"pm10": "ug/m3"},
        "environment_timezone": "UTC+1",
    }
    wide = (
        "date,time,A,flag_A,B\n2024-03-01,12:00,11.5,1,21.5\n2024-03-01,13:00,12.5,1,22.5\n2024-03-01,14:00,,0,23.5\n"
    )
    assert probe(write(tmp_path / "PM10_hourly.csv", wide), *POINTS, **options) == EXPECTED
    table = pd.read_csv(write(tmp_path / "long.csv", LONG)).drop(columns=["lon", "lat"])
    assert probe(table.replace({"A": 1, "B": 2}), *POINTS, **options) == EXPECTED
    files = [
        write(tmp_path / f"air_{site}.csv", rows.drop(columns="site").to_csv(index=False))
        for site, rows in table.groupby("site")
    ]
    assert probe(files, *POINTS, **options) == EXPECTED
    with pytest.raises(emdi.InputError, match="lacks the stations 'C'"):
        probe(table.replace({"B": "C"}), *POINTS, **options)


def test_the_traces_zone_is_never_inherited(tmp_path):
    file = write(tmp_path / "air.csv", LONG.replace("Z", ""))
    with pytest.raises(emdi.InputError, match="--environment-timezone"):
        probe(file, (10, 44), timezone="Europe/Rome")
    assert probe(file, (10.1, 44), environment_timezone="Europe/Rome") == [23.5]


def test_hours_stamped_at_their_end_in_fixed_utc_plus_one(tmp_path):
    rows = "site,lon,lat,time,no2_ugm3\nA,10,44,2024-07-01 23:00,1\nA,10,44,2024-07-01 24:00,2\nA,10,44,2024-07-02 01:00,3\n"
    times = ["2024-07-01T21:00Z", "2024-07-01T22:59Z", "2024-07-01T23:00Z", "2024-07-02T00:00Z"]
    file, zone = write(tmp_path / "air.csv", rows), {"environment_timezone": "UTC+1"}
    assert at_times(file, *times, hour_ending=True, **zone) == [1, 2, 3, "outside_period"]
    assert at_times(file, *times, period="hour", **zone) == ["outside_period", 1, 2, 3]


@pytest.mark.parametrize(("zone", "last_minute"), [("UTC+1", "22:59"), ("Europe/Rome", "21:59")])
def test_a_daily_mean_covers_the_local_day(zone, last_minute, tmp_path):
    file = write(tmp_path / "air.csv", "site,lon,lat,date,pm10_ugm3\nA,10,44,2024-03-31,1\nA,10,44,2024-04-01,2\n")
    last = pd.Timestamp(f"2024-03-31T{last_minute}Z")
    times = ["2024-03-30T22:59Z", "2024-03-30T23:00Z", last.isoformat(), (last + pd.Timedelta("1min")).isoformat()]
    assert at_times(file, *times, environment_timezone=zone) == ["outside_period", 1, 1, 2]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("location_id,sensors_id,datetime,lat,lon,parameter,units,value", "1,2,2024-03-01T{0}:00:00+00:00,44,10,pm25,µg/m³,{0}", 13),
        ("Site Num,Latitude,Longitude,Parameter Name,Date Local,Time Local,Date GMT,Time GMT,Sample Measurement,Units of Measure",
         "1,44,10,PM2.5 - Local Conditions,2024-03-01,05:00,2024-03-01,{0}:00,{0},Micrograms/cubic meter (LC)", 12),
        ("Samplingpoint,lon,lat,Pollutant,Start,End,Value,Unit,Validity", "x,10,44,PM2.5,2024-03-01T{0}:00Z,2024-03-01T{0}:59Z,{0},ug.m-3,1", 12),
    ],
)  # fmt: skip
def test_exports_follow_their_own_convention(header, row, expected, tmp_path):
    file = write(tmp_path / "export.csv", "\n".join([header, row.format(12), row.format(13)]))
    assert at_times(file, "2024-03-01T12:10Z", "2024-03-01T12:50Z", name="pm2p5") == [expected] * 2


def test_co_located_monitors_are_averaged_and_counted_but_sources_are_ranked(tmp_path):
    first = write(tmp_path / "a.csv", LONG + "A2,10.0,44.0,2024-03-01T12:00:00Z,13.5\n")
    view = emdi.enrich(fixes((10, 44)), [first, write(tmp_path / "b.csv", LONG.replace("12.5", "99"))])
    assert list(view.to_pandas().pm10) == [13]
    assert "1 values are the mean of co-located" in view.summary()


def test_text_among_the_values_is_an_error_until_it_is_declared(tmp_path):
    file = write(tmp_path / "air.csv", LONG.replace("00Z,\n", "00Z,<LOD\n"))
    with pytest.raises(emdi.InputError, match=r"'<LOD' in column pm10.*line 4.*--missing-value"):
        probe(file, *POINTS)
    assert probe(file, *POINTS, missing_values=["<lod"]) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",12.5", "", "Line 3 .*too few fields"),
        ("T12:00:00Z,12", "T99:00:00Z,12", "line 3 .* not a time"),
        ("B,10.1,44.0", "B,10.1,94.0", "line 5 .* not a position"),
    ],
)
def test_a_broken_reading_is_named(old, new, cause, tmp_path):
    with pytest.raises(emdi.InputError, match=cause):
        probe(write(tmp_path / "air.csv", LONG.replace(old, new)), *POINTS)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("seed", range(3))
def test_moving_sensors_equal_brute_force(seed, method):
    random, start = np.random.default_rng(seed), pd.Timestamp("2024-03-01", tz="UTC")
    sensor, tick = np.nonzero(random.random((12, 60)) < 0.6)
    seconds = tick * 60 + random.integers(0, 60, 12)[sensor]
    lon, lat = 10 + random.random(len(tick)) * 0.3, 44 + random.random(len(tick)) * 0.2
    values = random.uniform(5, 50, len(tick))
    readings = pd.DataFrame(
        {"sensor": sensor, "time": start + pd.to_timedelta(seconds, "s"), "lon": lon, "lat": lat, "pm10_ugm3": values}
    )
    points, expected = [], []
    for x, y, second in random.uniform([10, 44, 60], [10.3, 44.2, 3500], (300, 3)).round(3):
        km = haversine_km(x, y, lon, lat)
        usable = (np.abs(seconds - second) < 30) & (km <= 6)
        weights = km[usable] ** -2.0 if method == "linear" else km[usable] == km[usable].min(initial=99)
        expected.append(pytest.approx(np.average(values[usable], weights=weights)) if usable.any() else "no_data")
        points.append((x, y, (start + pd.Timedelta(seconds=second)).isoformat()))
    assert probe(readings, *points, method=method, max_distance_km=6) == expected


def test_a_comma_is_a_decimal_mark_unless_it_could_be_thousands(tmp_path):
    mixed = "site;lon;lat;pm10_ugm3\nA;10.0;44.0;12,5\n"
    assert probe(write(tmp_path / "air.csv", mixed), (10, 44)) == [12.5]
    with pytest.raises(emdi.InputError, match=r"'1,200'.*decimal mark"):
        probe(write(tmp_path / "air.csv", 'site,lon,lat,co_ugm3\nA,10,44,"1,200"\nB,11,44,900\n'), (10, 44))


def test_a_variable_that_starts_late_is_still_found(tmp_path):
    times = pd.date_range("2024-01-01", periods=2500, freq="h", tz="UTC")
    rows = pd.DataFrame({"lon": 10, "lat": 44, "time": times, "pm10 (ug/m3)": 1, "no2 (ug/m3)": ["NA"] * 2499 + [7]})
    rows.to_csv(tmp_path / "air.csv", index=False)
    assert probe(tmp_path / "air.csv", (10, 44, times[-1].isoformat()), name="no2") == [7]
