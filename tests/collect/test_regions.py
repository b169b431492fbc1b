import zipfile

import geopandas
import pytest
import shapely

import emdi
from tests.support import fixes, regions, write

HALVES = regions(west=shapely.box(11, 44, 11.5, 45), east=shapely.box(11.5, 44, 12, 45))
POINTS = [(11.2, 44.5), (11.7, 44.5), (13, 44.5)]


def region_of(source, *points, **options):
    rows = emdi.enrich(fixes(*(points or POINTS)), regions=source, **options).to_pandas()
    return list(rows.sort_values("n").region.fillna(""))


@pytest.mark.parametrize("crs", [4326, 32632, 3035, 4258])
@pytest.mark.parametrize("name", ["a.geojson", "a.shp", "a.gpkg", "a.parquet", "a.zip", "frame"])
def test_any_format_in_any_crs(name, crs, tmp_path):
    source, path = HALVES.to_crs(crs), tmp_path / name
    if name == "a.parquet":
        source.to_parquet(path)
    elif name == "a.zip":
        source.to_file(tmp_path / "a.shp")
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(path, "w") as pack:
            for part in parts:
                pack.write(part, f"folder/{part.name}")
    elif name != "frame":
        source.to_file(path)
    assert region_of(source if name == "frame" else path) == ["west", "east", ""]


def test_without_a_crs_only_degrees_are_taken(tmp_path):
    for crs in (4326, 32632):
        HALVES.to_crs(crs).to_file(tmp_path / f"{crs}.shp")
        (tmp_path / f"{crs}.prj").unlink()
    assert region_of(tmp_path / "4326.shp") == ["west", "east", ""]
    with pytest.raises(emdi.InputError, match=r"not degrees.*\.prj"):
        region_of(tmp_path / "32632.shp")


def test_a_bow_tie_is_repaired_whole_and_named():
    bow_tie = regions(
        bow=shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), nowhere=None, line=shapely.LineString([(0, 0), (1, 1)])
    )
    assert region_of(bow_tie, (0.2, 1), (1.8, 1), (1, 0.2)) == ["bow", "bow", ""]
    summary = emdi.enrich(fixes((0.2, 1)), regions=bow_tie).summary()
    assert "repaired: bow" in summary and "never matched: nowhere, line" in summary


def test_regions_across_the_antimeridian():
    pacific = regions(island=shapely.box(179, -17, 181, -16))
    for source in (pacific, pacific.to_crs(3460)):
        assert region_of(source, (179.5, -16.5), (-179.5, -16.5), (0, -16.5)) == ["island", "island", ""]


def test_several_files_and_layers(tmp_path):
    for index, layer in enumerate(("one", "two")):
        HALVES[index : index + 1].to_file(tmp_path / "both.gpkg", layer=layer)
        HALVES[index : index + 1].rename(columns={"name": ["name", "NAME"][index]}).to_file(
            tmp_path / f"{layer}.geojson"
        )
    assert region_of(tmp_path / "*.geojson") == ["west", "east", ""]
    with pytest.raises(emdi.InputError, match="--region-layer: one, two"):
        region_of(tmp_path / "both.gpkg")
    assert region_of(tmp_path / "both.gpkg", region_layer="two") == ["", "east", ""]


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(emdi.InputError, match=r"no field 'nome'.*name \(west\)"):
        region_of(HALVES, region_name="nome")
    with pytest.raises(emdi.InputError, match="no polygons"):
        region_of(geopandas.GeoDataFrame({"name": ["a"]}, geometry=[shapely.Point(11, 44)]))
    with pytest.raises(emdi.InputError, match=r"cut\.geojson cannot be read"):
        region_of(write(tmp_path / "cut.geojson", HALVES.to_json()[:-30]))
    monkeypatch.setattr("emdi.collect.regions.MAX_VERTICES", 9)
    with pytest.raises(emdi.InputError, match="10 vertices; the limit is 9"):
        region_of(HALVES)


@pytest.mark.parametrize(
    ("old", "new"), [('"Polygon"', '"Poligon"'), ('"Feature"', '"feature "'), ("44.0", "null"), ("44.0", "NaN")]
)
def test_a_damaged_feature_is_not_dropped(old, new, tmp_path):
    with pytest.raises(emdi.InputError, match=r"Only 1 of the 2 geometries|not a finite number"):
        region_of(write(tmp_path / "regions.geojson", HALVES.to_json().replace(old, new, 1)))
