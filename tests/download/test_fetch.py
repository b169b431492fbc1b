import logging
import os

import numpy as np
import pandas as pd
import pytest
import shapely

import emdi
from emdi.synthetic.files import write_grib
from tests.support import WORLD, fixes, probe, regions, write

BOLOGNA = (11.34, 44.49)
TRIP = fixes(
    (*BOLOGNA, "2014-10-22T10:00Z"),
    (*BOLOGNA, "2014-10-31T23:50Z"),
    (139.7, 35.7, "2014-10-22T10:00Z"),
    (*BOLOGNA, "2012-01-01T10:00Z"),
)
ONE = TRIP[:1]


def test_what_is_fetched_serves_the_fixes_and_is_cached(service, tmp_path):
    def content(dataset, request):
        north, west, south, east = request["area"]
        lon, lat = np.arange(west, east + 0.1, 0.75), np.arange(south, north + 0.1, 0.75)
        stamps = [
            (day, int(time[:2])) for day in pd.date_range(*request["date"][0].split("/")) for time in request["time"]
        ]
        keys = [{"paramId": 210074, "dataDate": int(f"{day:%Y%m%d}"), "dataTime": hour * 100} for day, hour in stamps]
        values = [np.full((len(lat), len(lon)), day.day * 1e-9) for day, _ in stamps]
        write_grib(tmp_path / "reply", zip(keys, values, strict=True), lon, lat)
        return (tmp_path / "reply").read_bytes()

    service.content, options = content, {"out": tmp_path / "cams", "url": service.url, "variables": "pm10"}
    files = emdi.fetch("cams-global", TRIP, **options)
    assert sorted(request["date"][0] for _, request in service.jobs) == [
        "2012-01-01/2012-01-01", "2014-10-22/2014-10-22", "2014-10-22/2014-10-31", "2014-11-01/2014-11-01",
    ]  # fmt: skip
    assert probe(tmp_path / "cams", *TRIP.values[:, :3]) == pytest.approx([22, 1, 22, 1])
    files[0].unlink()
    assert emdi.fetch("cams-global", TRIP, **options) == files
    assert len(service.jobs) == 5


def test_requests_are_kept_to_the_regions_and_to_what_the_source_covers(service, tmp_path):
    emdi.fetch("cams-europe", TRIP, out=tmp_path, url=service.url)
    assert [(name, request["year"], request["month"]) for name, request in service.jobs] == [
        ("cams-europe-air-quality-reanalyses", ["2014"], [month]) for month in ("10", "11")
    ]
    assert service.jobs[0][1]["area"] == [44.6, 11.1, 44.1, 11.6]
    emdi.fetch("era5", TRIP, regions(tokyo=shapely.box(139, 35, 140, 36)), out=tmp_path, url=service.url)
    ((name, request),) = service.jobs[2:]
    assert (name, request["day"], request["area"], request["data_format"]) == (
        "reanalysis-era5-single-levels",
        ["22"],
        [36, 139.25, 35.25, 140],
        "grib",
    )


def test_recent_days_come_from_the_analysis_and_are_fetched_again_until_settled(service, tmp_path):
    recent = fixes((*BOLOGNA, f"{np.datetime64('today') - 2}T10:00Z"))
    for _ in range(2):
        emdi.fetch("cams-europe", recent, out=tmp_path, url=service.url)
    assert [(name, request["type"]) for name, request in service.jobs] == [
        ("cams-europe-air-quality-forecasts", ["analysis"])
    ] * 2


def test_the_size_is_printed_and_limited(service, command, tmp_path):
    ONE.to_csv(tmp_path / "trip.csv")
    words = ("fetch", "era5", "--traces", tmp_path / "trip.csv", "--out", tmp_path / "era5", "--url", service.url)
    status, _, messages = command(*words, "--dry-run")
    assert status == 0 and "1 to fetch, about 0.0 MB" in messages and "2m_temperature" in messages
    status, _, messages = command(*words, "--max-size-mb", 0.001)
    assert status == 2 and "--max-size-mb" in messages
    assert not service.jobs


def test_passing_faults_are_retried(service, tmp_path):
    service.refusals = [
        (429, {"title": "Too many requests"}),
        (400, {"title": "Number of queued requests is limited"}),
        (503, {}),
    ]
    service.cut_downloads = 2
    (file,) = emdi.fetch("era5", ONE, out=tmp_path, url=service.url)
    assert file.read_bytes() == b"GRIB" and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("refusals", "cause"),
    [
        (
            [(403, {"title": "required licences not accepted"})],
            "/datasets/reanalysis-era5-single-levels.tab=download#manage-licences",
        ),
        ([(403, {"title": "cost limits exceeded", "detail": "Your request is too large"})], "too large"),
        ([(400, {"title": "invalid request with token 0123-secret-4567"})], "with token <key>"),
        ([(500, {})] * 5, "500 Server Error"),
    ],
)
def test_refusals_are_explained_without_the_key(refusals, cause, service, tmp_path, caplog):
    service.refusals = list(refusals)
    with caplog.at_level(logging.DEBUG, "emdi"), pytest.raises(emdi.InputError, match=cause) as error:
        emdi.fetch("era5", ONE, out=tmp_path, url=service.url)
    assert os.environ["CDSAPI_KEY"] not in f"{error.value} {caplog.text}"
    assert not service.refusals and not list(tmp_path.iterdir())


def test_a_failed_job_is_explained(service, tmp_path):
    service.failure = "MARS returned no data"
    with pytest.raises(emdi.InputError, match="MARS returned no data"):
        emdi.fetch("era5", ONE, out=tmp_path, url=service.url)


def test_after_the_deadline_the_next_run_keeps_the_place_in_the_queue(service, tmp_path):
    service.polls_until_ready = 10**6
    with pytest.raises(emdi.InputError, match="deadline"):
        emdi.fetch("era5", ONE, out=tmp_path, url=service.url, deadline="2s")
    service.polls_until_ready = 2
    assert emdi.fetch("era5", ONE, out=tmp_path, url=service.url)[0].read_bytes() == b"GRIB"
    assert len(service.jobs) == 1


def test_the_key_comes_from_cdsapirc_but_not_its_url(service, tmp_path, monkeypatch):
    key = os.environ["CDSAPI_KEY"]
    monkeypatch.delenv("CDSAPI_KEY")
    monkeypatch.setenv("CDSAPI_RC", str(tmp_path / "rc"))
    for text, cause in (("", "No usable Copernicus key"), ("key: wrong", "refused the key")):
        write(tmp_path / "rc", text)
        with pytest.raises(emdi.InputError, match=cause):
            emdi.fetch("era5", ONE, out=tmp_path, url=service.url)
    write(tmp_path / "rc", f"url: {service.url}/elsewhere\nkey: {key}\n")
    assert len(emdi.fetch("era5", ONE, out=tmp_path, url=service.url)) == 1


def test_bologna_gives_districts_and_readings_that_enrich_takes(service, tmp_path):
    service.exports = {
        "quartieri-di-bologna": WORLD.to_json(),
        "dati-centraline-bologna-storico": "\ufeffcod_staz;agente;data_inizio;data_fine;valore;um\n"
        "PORTA SAN FELICE;NO2 (BIOSSIDO DI AZOTO);2024-03-01T11:01:00+00:00;2024-03-01T12:00:00+00:00;41;ug/m3\n"
        "PORTA SAN FELICE;CO (MONOSSIDO DI CARBONIO);2024-03-01T11:01:00+00:00;2024-03-01T12:00:00+00:00;0.6;ug/m3\n"
        "PORTA SAN FELICE;NOX (OSSIDI DI AZOTO);2024-03-01T11:01:00+00:00;2024-03-01T12:00:00+00:00;90;ug/m3\n",
        "centraline-qualita-aria": "id;reftime;stazione;value;agente_atm\n"
        "1;2024-02-29T23:00:00+00:00;GIARDINI MARGHERITA, BOLOGNA VIALE BOTTONELLI;17;PM2.5\n",
    }
    trip = fixes((*BOLOGNA, "2024-03-01T11:00:30Z"))
    districts, readings = emdi.fetch("bologna", trip, out=tmp_path, url=service.url)
    assert emdi.enrich(trip, readings, districts).to_pandas()[["region", "no2", "co", "pm2p5"]].values.tolist() == [
        ["world", 41, 600, 17]
    ]
    assert service.queries[1]["where"] == ["data_inizio >= date'2024-02-29' and data_inizio < date'2024-03-02'"]
