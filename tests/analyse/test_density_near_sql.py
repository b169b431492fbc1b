import geohash
import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from scipy import stats

import emdi
from tests.support import WORLD, fixes, haversine_km, write


@pytest.fixture(scope="module")
def folder(town, tmp_path_factory):
    emdi.enrich(**town, timezone="Europe/Rome", out=(out := tmp_path_factory.mktemp("answers") / "view"))
    return out


@pytest.fixture
def view(folder, each_engine):
    return emdi.open(folder, engine=each_engine)


def test_correlate_equals_scipy(view):
    rows, sphere = view.to_pandas(), pyproj.Geod(a=6371008.8, f=0)
    pairs = rows.groupby(["region", rows.time.dt.floor("h")]).agg(n=("user", "nunique"), air=("no2", "mean"))
    shapes = view.regions().set_index("region").geometry.map(shapely.from_wkb)
    area = shapes.map(lambda shape: abs(sphere.geometry_area_perimeter(shape)[0]))
    density = pairs.n / area[pairs.index.get_level_values("region")].to_numpy()
    whole = view.correlate("no2", count="people").iloc[0]
    assert whole.pairs == len(pairs)
    assert whole.pearson == pytest.approx(stats.pearsonr(density, pairs.air).statistic, abs=1e-3)
    assert whole.spearman == pytest.approx(stats.spearmanr(density, pairs.air).statistic, abs=1e-3)
    for row in view.correlate("no2", count="people", each=True).itertuples():
        own = pairs.loc[row.region]
        assert row.spearman == pytest.approx(stats.spearmanr(own.n, own.air).statistic)
    assert view.correlate("no2", where="lon > 100").pairs.tolist() == [0]


def test_cells_of_any_precision_are_geohashes(each_engine):
    random = np.random.default_rng(0)
    points = [*zip(random.uniform(-180, 180, 200), random.uniform(-90, 90, 200), strict=True), (0, 0), (-180, -90)]
    view = emdi.enrich(fixes(*points), regions=WORLD, engine=each_engine)
    for precision in (1, 4, 7, 12):
        expected = pd.Series(geohash.encode(lat, lon, precision) for lon, lat in points).value_counts().to_dict()
        assert view.top(999, by="geohash", precision=precision).set_index("geohash").fixes.to_dict() == expected


def test_earth_movers_distance_on_a_meridian_equals_scipy(each_engine, tmp_path):
    random = np.random.default_rng(0)
    lats = [
        [geohash.decode(geohash.encode(y, 10, 5))[0] for y in random.normal(mean, 0.2, n)]
        for mean, n in ((44, 300), (44.1, 200))
    ]
    traces = fixes(*((10, y) for y in lats[0] + lats[1]))
    view = emdi.enrich(traces, regions=WORLD, precision=5, engine=each_engine)
    expected_m = stats.wasserstein_distance(*lats) * haversine_km(0, 0, 0, 1) * 1000
    assert emdi.compare_maps(view, where="n < 300", other_where="n >= 300").emd_m[0] == pytest.approx(
        expected_m, rel=1e-6
    )
    for name, where in (("a.geojson", "n < 300"), ("b.parquet", "n >= 300")):
        view.map(tmp_path / name, by="geohash", where=where, min_people=0)
    assert emdi.compare_maps(tmp_path / "a.geojson", tmp_path / "b.parquet").emd_m[0] == pytest.approx(
        expected_m, rel=1e-5
    )
    assert emdi.compare_maps(view, view).emd_m[0] == 0
    with pytest.raises(emdi.InputError, match="second map is empty"):
        emdi.compare_maps(view, other_where="n < 0")


def test_near_equals_brute_force(view):
    rows, random = view.to_pandas().dropna(subset="no2"), np.random.default_rng(0)
    pois = pd.DataFrame(
        {
            "name": [f"p{i}" for i in range(40)],
            "lon": random.uniform(11.3, 11.38, 40),
            "lat": random.uniform(44.47, 44.52, 40),
        }
    )
    pois["km"] = haversine_km(pois.lon, pois.lat, 11.34, 44.49)
    pois["air"] = [rows.no2[haversine_km(rows.lon, rows.lat, p.lon, p.lat) <= 0.3].mean() for p in pois.itertuples()]
    level = pois.air.median()
    expected = pois[(pois.km <= 3) & (pois.air < level)].nsmallest(4, "km")
    found = view.near(
        "no2", pois.iloc[:, :3], (11.34, 44.49), k=4, radius_m=3000, around_m=300, having=f"no2 < {level}"
    )
    assert list(found.name) == list(expected.name) and len(found) == 4
    np.testing.assert_allclose(
        found[["mean", "distance_m"]], np.column_stack([expected.air, 1000 * expected.km]), rtol=1e-3
    )
    assert view.near("no2", pois, (0, 0), having="mean < 5").empty


def test_near_reads_any_file_of_places_and_crosses_the_date_line(tmp_path):
    view = emdi.enrich(fixes((179.9995, 10), (-179.9995, 10), (179, 10)), regions=WORLD)
    places = geopandas.GeoDataFrame({"name": ["pier"]}, geometry=[shapely.Point(179.9999, 10)], crs=4326)
    places.to_crs(3857).to_file(tmp_path / "p.gpkg")
    places.to_parquet(tmp_path / "p.parquet")
    write(tmp_path / "p.csv", "Places\n\nNAME;Latitude;Longitude\npier;10,0;179,9999\n")
    for source in (places, *(tmp_path / name for name in ("p.gpkg", "p.parquet", "p.csv"))):
        assert view.near("n", source, (-179.999, 10)).iloc[0, :4].tolist() == [
            "pier",
            pytest.approx(120, abs=1),
            0.5,
            2,
        ]


def test_sql(view, tmp_path):
    rows = view.to_pandas().merge(view.regions()[["region_id", "borough"]])
    early = rows[rows.time.dt.tz_convert("Europe/Rome").dt.hour < 9].groupby("borough").size()
    query = (
        "select borough, count(*) as n from fixes where hour(local_time) < 9 and region_id >= 0 group by 1 order by 1;"
    )
    assert view.sql(query).values.tolist() == early.reset_index().values.tolist()
    joined = "-- all\nWITH r AS (select * from regions) select count(*) as n from view join r using (region_id)"
    assert view.sql(joined).n[0] == len(rows)
    assert list(view.sql("select * from fixes limit 1").columns) == list(view.to_pandas().columns)
    assert not [table for table in view.df.sparkSession.catalog.listTables() if "fixes" in table.name]
    for query, cause in (
        ("drop table fixes", "SELECT"),
        (f"with a as (select 1 x) insert overwrite directory '{tmp_path}/a' using parquet select * from a", "failed"),
        ("select nope from fixes", "called fixes"),
        ("select 1 a, 2 a", "several"),
    ):
        with pytest.raises(emdi.InputError, match=cause):
            view.sql(query)
