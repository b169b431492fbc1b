"""Large traces are not counted up front, yet nothing amiss passes in silence."""

import gc

import pytest

import emdi
from tests.support import NOON, WORLD, grid, write


def large(tmp_path, last_row):
    return write(tmp_path / "trips.csv", "lon,lat,time\n" + f"10,44,{NOON}\n" * 2000 + last_row)


def test_rejected_rows_are_reported_by_the_first_query(tmp_path, small_blocks, caplog, each_engine):
    view = emdi.enrich(large(tmp_path, "10,44\n"), regions=WORLD, engine=each_engine)
    assert not caplog.messages
    assert list(view.top().fixes) == [2000]
    assert caplog.messages == ["1 rows were rejected (too few fields: 1). See view.rejected()."]


def test_a_frame_outlives_its_view(town):
    frame = emdi.enrich(**town).df
    gc.collect()
    assert frame.count() == 100_000


def test_inputs_that_do_not_overlap_fail_the_first_query(tmp_path, small_blocks):
    view = emdi.enrich(large(tmp_path, ""), grid(1, lon=(50, 51)), WORLD)
    with pytest.raises(emdi.InputError, match="No fix lies in the area of pm10"):
        view.top()


def test_a_message_from_a_task_reaches_the_user(tmp_path, small_blocks, each_engine):
    file = write(tmp_path / "trips.csv", "lon,lat,time\n" + f"10,44,{NOON}\n" * 12_000 + "10,44,2024-03-01 12:00\n")
    with pytest.raises(emdi.InputError, match=r"^Times in .*'2024-03-01 12:00', name no zone"):
        emdi.enrich(file, regions=WORLD, out=tmp_path / "view", engine=each_engine)
    assert list(tmp_path.iterdir()) == [file]
