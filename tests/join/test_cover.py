import numpy as np
import pytest
import shapely

import emdi
from emdi.join.cover import build_cover
from emdi.synthetic.city import City
from tests.support import fixes, regions


def random_shapes(random, centre, size):
    """Stars with holes, groups of islands, slivers and specks, many of them overlapping."""
    shapes = []
    for kind in random.integers(0, 4, 25):
        origin, corners = centre + random.uniform(-size, size, 2), random.integers(3, 60)
        angles, radii = np.sort(random.uniform(0, 2 * np.pi, corners)), random.uniform(0.05, 0.6, (corners, 1)) * size
        star = shapely.make_valid(
            shapely.Polygon(origin + radii * np.column_stack([np.cos(angles), np.sin(angles)])), method="structure"
        )
        spots = shapely.union_all(
            shapely.buffer(shapely.points(origin + random.normal(0, size / 5, (5, 2))), size / 20)
        )
        far = origin + random.normal(0, size / 2, 2) * random.integers(0, 2, 2) + [size / 3, 0]
        sliver = shapely.Polygon([origin, far, far + np.array([0, size * 1e-3])])
        shapes.append([star - spots, spots, sliver, shapely.Point(origin).buffer(size * 1e-5)][kind])
    return np.array(shapes)


@pytest.mark.parametrize("seed", range(24))
def test_lookup_equals_shapely(seed):
    random = np.random.default_rng(seed)
    centre = np.array([[11, 44], [-70, -33], [0, 0], [151, -34], [-122, 60], [175, 75]][seed % 6], float)
    size = [1e-3, 0.05, 1.0, 2.0][seed // 6]
    shapes = random_shapes(random, centre, size)
    vertices = shapely.get_coordinates(shapes)
    near = vertices[random.integers(0, len(vertices), 10_000)] + random.normal(
        0, size, (10_000, 2)
    ) * 10 ** random.uniform(-6, -1, (10_000, 1))
    # Points level with a vertex are where a ray cast goes wrong.
    level = np.column_stack([centre[0] + random.uniform(-2, 2, len(vertices)) * size, vertices[:, 1]])
    lon, lat = np.vstack([centre + random.uniform(-2, 2, (10_000, 2)) * size, near, level]).T
    expected, off_borders = np.full(len(lon), -1), np.ones(len(lon), bool)
    for index in sorted(range(len(shapes)), key=lambda index: shapely.covers(shapes, shapes[index]).sum()):
        expected[shapely.contains_xy(shapes[index], lon, lat)] = index
        border = shapes[index].boundary
        shapely.prepare(border)
        off_borders &= ~shapely.dwithin(border, shapely.points(lon, lat), 1e-11)
    assert (expected >= 0).sum() > 1000 and off_borders.mean() > 0.99
    np.testing.assert_array_equal(build_cover(shapes).lookup(lon, lat)[off_borders], expected[off_borders])


@pytest.mark.parametrize("seed", range(3))
def test_each_fix_on_a_border_gives_one_row_in_a_region_that_it_touches(seed, each_engine):
    shapes = City(bounds=(-0.3, -0.2, 0.4, 0.3), seed=seed).districts(12, vertices_each=20)
    vertices = shapely.get_coordinates(shapes[::2], return_index=True)
    same_ring = np.diff(vertices[1]) == 0
    points = np.vstack([vertices[0], ((vertices[0][1:] + vertices[0][:-1]) / 2)[same_ring]])
    named = regions(**{f"r{index}": shape for index, shape in enumerate(shapes)})
    rows = emdi.enrich(fixes(*points), regions=named, engine=each_engine).to_pandas().sort_values("n")
    assert list(rows.n) == list(range(len(points)))
    touches = shapely.dwithin(shapes[:, None], shapely.points(points), 1e-12)
    np.testing.assert_array_equal(rows.region_id, (touches * np.arange(len(shapes))[:, None]).max(axis=0))


def test_borders_that_lie_on_cell_edges_and_at_the_ends_of_the_world():
    shapes = np.array([shapely.box(0, 0, 45, 45), shapely.box(45, 0, 180, 90), shapely.box(-180, -90, 0, 0)])
    lon, lat = np.array([(45, 22.5), (0, 0), (45, 45), (180, 90), (-180, -90), (0, -45), (-1, 1), (22.5, 45.001)]).T
    assert list(build_cover(shapes).lookup(lon, lat)) == [1, 2, 1, 1, 2, 2, -1, -1]


def test_the_later_region_wins_an_overlap_but_not_against_an_enclave():
    shapes = np.array([shapely.box(0, 0, 9, 9), shapely.box(4, 4, 5, 5), shapely.box(0, 0, 9, 9)])
    assert list(build_cover(shapes).lookup(np.array([4.5, 1.0]), np.array([4.5, 1.0]))) == [1, 2]


def test_regions_far_apart_keep_small_cells():
    shapes = shapely.buffer(shapely.points([(11.3, 44.5), (139.7, 35.7)]), 0.05)
    cover = build_cover(shapes)
    assert 180 / 2**cover.lat_bits < 0.002
    assert list(cover.lookup(np.array([11.3, 139.7, 11.3, 70]), np.array([44.5, 35.7, 35.7, 40]))) == [0, 1, -1, -1]


def test_a_cover_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("emdi.join.cover.MAX_BORDER_CELLS", 10)
    with pytest.raises(emdi.InputError, match="the limit is 10"):
        build_cover(np.array([shapely.box(-170, -80, 170, 80)]))
