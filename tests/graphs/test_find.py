import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import shapely

from emdi import InputError
from emdi.graphs import Router
from emdi.synthetic.roads import road_network
from tests.graphs.reference import Plain, arcs
from tests.support import NOON, grid, probe, write

# From W to E along the south (S), the middle (M) or the north (N). Each way lies in its own row of cells.
NODES = pd.DataFrame(
    [
        ("W", 11.0, 44.01),
        ("E", 11.02, 44.01),
        *(
            (f"{way}{i}", lon, lat)
            for way, lat in zip("SMN", (44, 44.01, 44.02), strict=True)
            for i, lon in ((1, 11.0), (2, 11.02))
        ),
    ],
    columns=["id", "lon", "lat"],
)
AXES = {"lon": (11, 11.01, 11.02), "lat": (44, 44.01, 44.02)}


def three_ways(south, middle, north):
    rows = [
        (a, b, time)
        for way, minutes in zip("SMN", (south, middle, north), strict=True)
        for a, b, time in (("W", f"{way}1", 0), (f"{way}1", f"{way}2", minutes), (f"{way}2", "E", 0))
    ]
    return Router(arcs(*rows), nodes=NODES, weight_unit="min")


def air(south, middle, north):
    return grid([[south], [middle], [north]], **AXES)


def test_fastest_cleanest_and_between():
    routes = three_ways(10, 12, 20).find("W", "E", minimise="pm10", environment=air(60, 30, 15))
    assert routes.table[["route", "minutes", "dose", "mean"]].round(9).to_numpy().tolist() == [
        ["fastest", 10, 600, 60],
        ["trade-off 1", 12, 360, 30],
        ["cleanest", 20, 300, 15],
    ]
    assert [nodes[1] for nodes in routes.nodes] == ["S1", "M1", "N1"]


def test_cleaner_air_does_not_pay_for_much_more_time():
    routes = three_ways(10, 30, 40).find("W", "E", minimise="pm10", environment=air(20, 15, 10))
    assert list(routes.table["route"]) == ["fastest", "cleanest"] and routes.nodes[0] == routes.nodes[1]


def test_of_equally_clean_routes_the_faster_is_taken():
    assert three_ways(10, 30, 20).find("W", "E", minimise="pm10", environment=air(9, 0, 0)).nodes[-1][1] == "N1"


def test_green_routes_follow_live_times():
    router = three_ways(10, 12, 20)
    router.set("N1", "N2", np.inf)
    router.set("M1", "M2", 11)
    table = router.find("W", "E", minimise="pm10", environment=air(60, 30, 0)).table
    assert list(table["dose"]) == pytest.approx([600, 330])


@pytest.mark.parametrize(
    "environment", [air(np.nan, 30, 30), grid(30, lon=AXES["lon"], lat=(44.01, 44.02))], ids=["no_data", "outside_area"]
)
def test_a_street_with_no_value_does_not_look_clean(environment):
    routes = three_ways(10, 15, 20).find("W", "E", minimise="pm10", environment=environment)
    assert routes.nodes[-1][1] == "M1"
    assert list(routes.table["unmeasured_minutes"]) == [10, 0]
    assert list(routes.table["dose"]) == pytest.approx([600, 450]) and np.isnan(routes.table["mean"][0])


def test_a_long_street_takes_each_cell_for_its_share():
    table = three_ways(8, np.inf, np.inf).find("W", "E", minimise="pm10", environment=grid([0, 10, 100], **AXES)).table
    assert table["dose"][0] == pytest.approx(2 * 0 + 4 * 10 + 2 * 100, rel=0.03)


def test_the_air_of_that_hour():
    hours = grid([[[60], [30], [1]], [[1], [30], [60]]], time=["2024-03-01T07:00", "2024-03-01T08:00"], **AXES)

    def cleanest(at, **more):
        return three_ways(10, 12, 20).find("W", "E", minimise="pm10", environment=hours, at=at, **more).nodes[-1][1]

    assert cleanest("2024-03-01T08:00Z") == "S1"
    assert (
        cleanest("2024-03-01T08:00+01:00") == cleanest(pd.Timestamp("2024-03-01 08:00"), timezone="Europe/Rome") == "N1"
    )
    for at, message in (
        ("2024-03-01 08:00", "names no zone"),
        (None, "--at"),
        (NOON, "has no value for 2024-03-01 12:00"),
        ("soon", "no clear time"),
    ):
        with pytest.raises(InputError, match=message):
            cleanest(at)


def test_stations():
    stations = pd.DataFrame(
        {"site": ["a", "b"], "lon": 11.01, "lat": [44, 44.02], "time": NOON, "no2 (ug/m3)": [50, 10]}
    )
    table = three_ways(10, 99, 20).find("W", "E", minimise="no2", environment=stations, at=NOON).table
    assert list(table["dose"]) == pytest.approx([500, 200])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimise": "pm10"}, "needs --environment"),
        ({"environment": air(1, 1, 1)}, "only with --minimise"),
        ({"minimise": "no2", "environment": air(1, 1, 1)}, "no variable 'no2'"),
        ({"minimise": "pm10", "environment": grid(1, lon=(0, 1))}, "covers none of the streets"),
        ({"minimise": "pm10", "environment": air(np.nan, np.nan, np.nan)}, "missing on every street"),
        ({"minimise": "t", "environment": grid(-3, name="t", unit="degC")}, "below 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        three_ways(1, 2, 3).find("W", "E", **options)


def test_every_route_shown_is_the_best_at_some_price():
    table, nodes = road_network(900, towns=False)
    lon, lat = np.linspace(10.99, 11.06, 15), np.linspace(43.99, 44.04, 15)
    field = grid(np.random.default_rng(1).lognormal(3, 1, (15, 15)), lon=lon, lat=lat)
    routes = Router(table, nodes=nodes, weight_unit="s").find(0, 899, minimise="pm10", environment=field, trade_offs=50)
    points = routes.table[["minutes", "dose"]].to_numpy()
    assert len(points) > 4 and (np.diff(points[:, 0]) > 0).all() and (np.diff(points[:, 1]) < 0).all()
    # No route lies below the line between two neighbours, or beyond the two ends.
    for per_minute, per_dose in [(1, 0), (0, 1), *((a[1] - b[1], b[0] - a[0]) for a, b in pairwise(points))]:
        plain = Plain(table.assign(weight=table["weight"] / 60 * (per_minute + per_dose * routes.air.mean)))
        assert (points @ [per_minute, per_dose]).min() == pytest.approx(plain.costs(0)[899], rel=1e-8)


def test_an_end_moves_off_a_stub_but_not_off_an_island():
    nodes = pd.DataFrame({"id": [1, 2, 3, 4, 5], "lon": [11, 11.01, 11.011, 11.018, 11.0181], "lat": 44})
    router = Router(arcs((1, 2, 1), (2, 1, 1), (3, 2, 1), (4, 5, 1)), nodes=nodes)
    assert router.find((11, 44), (11.0111, 44)).nodes == [[1, 2]]
    for end in ((11.011, 44), (11.0182, 44), 3):
        with pytest.raises(InputError, match="no route"):
            router.find((11, 44), end)
    router.set(1, 2, np.inf)
    with pytest.raises(InputError, match="no route"):
        router.find((11.0001, 44), (11.0099, 44))


@pytest.fixture
def find(command, tmp_path):
    network = write(tmp_path / "roads.csv", "source,target,seconds\n<b>a,b,60\nb,c,120\n")
    nodes = write(tmp_path / "nodes.csv", "id,lon,lat\n<b>a,-74,40.7\nb,-73.99,40.7\nc,-73.99,40.71\n")
    return lambda *words: command(
        "route", "find", "--network", network, "--nodes", nodes, "--from", "-74.0001,40.7", *words
    )


def test_the_command_prints_geojson(find):
    (feature,) = json.loads(find("--to", "-73.99,40.71")[1])["features"]
    assert feature["geometry"] == {"type": "LineString", "coordinates": [[-74, 40.7], [-73.99, 40.7], [-73.99, 40.71]]}
    assert feature["properties"] == {
        "route": "fastest",
        "cost": 180,
        "minutes": 3,
        "km": pytest.approx(1.955, abs=0.001),
        "nodes": ["<b>a", "b", "c"],
    }
    assert json.loads(find("--to", "-74,40.7")[1])["features"][0]["properties"]["cost"] == 0


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("40.71,-73.99", "Longitude comes first"),
        ("1,2,3", "is not LON,LAT"),
        ("11,95", "is not LON,LAT"),
        ("z", "no node z"),
    ],
)
def test_bad_places(find, place, message):
    status, _, messages = find("--to", place)
    assert status == 2 and message in messages


def test_files(find, tmp_path):
    grid(20, lon=(-74, -73.9), lat=(40.7, 40.8)).to_netcdf(tmp_path / "air.nc")
    green = "--to", "c", "--minimise", "pm10", "--environment", tmp_path / "air.nc"
    assert find(*green, "--out", tmp_path / "a.geojson", "--chart", tmp_path / "chart.png")[0] == 0
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert [(one["properties"]["route"], round(one["properties"]["dose"], 9)) for one in features] == [
        ("fastest", 60),
        ("cleanest", 60),
    ]
    assert find(*green, "--out", tmp_path / "a.html")[0] == find("--to", "c", "--out", tmp_path / "a.png")[0] == 0
    assert "Cleanest, 3.0 min, dose 60.0" in (tmp_path / "a.html").read_text()
    assert (tmp_path / "a.png").read_bytes()[:4] == (tmp_path / "chart.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.slow
def test_the_map_opens_offline(find, tmp_path, page):
    find("--to", "c", "--out", tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    assert page.get_by_text("Fastest, 3.0 min").is_visible()


def test_bologna_agrees_with_enrich(data):
    file, at = data / "environment/urbansis_bologna_pm10_p90.nc", "2014-06-01T08:00"
    routes = Router(data / "roads/bologna_osm.gpkg", mode="cycle").find(
        (11.29, 44.49), (11.39, 44.51), minimise="pm10", environment=file, at=at
    )
    fastest, cleanest = routes.table.iloc[0], routes.table.iloc[-1]
    assert cleanest["dose"] < fastest["dose"] and cleanest["minutes"] > fastest["minutes"]
    assert fastest["minutes"] == pytest.approx(fastest["km"] / 15 * 60)
    # A cyclist who logs a fix at even steps breathes the same mean.
    squeeze = [np.cos(np.radians(44.5)), 1]
    line = shapely.transform(routes.shapes[-1], lambda points: points * squeeze)
    fixes = (
        shapely.get_coordinates(shapely.line_interpolate_point(line, np.linspace(0, 1, 2000), normalized=True))
        / squeeze
    )
    values = probe(file, *((*fix, at + "Z") for fix in fixes), variables={"cEUPM10daily": "pm10"})
    assert cleanest["dose"] == pytest.approx(np.mean(values) * cleanest["minutes"], rel=1e-3)
