import csv
import io
import json
import subprocess
import sys
import time

import pandas as pd
import pytest

import emdi
from tests.processes import clean_environment, enrich_flags
from tests.support import NOON, ROOT, WORLD, fixes, grid, write


def test_the_demo_needs_no_java_and_ignores_the_machines_zone(tmp_path):
    def run(zone):
        env = clean_environment(PATH="", JAVA_HOME="", TZ=zone)
        return subprocess.run(
            [sys.executable, "-m", "emdi", "demo"], cwd=tmp_path, env=env, capture_output=True, text=True, check=True
        )

    first, second = run("UTC"), run("Pacific/Auckland")
    assert first.stdout == second.stdout and first.stderr == second.stderr
    assert "synthetic" in first.stdout and "Warning" not in first.stderr
    assert "Old Town" in (tmp_path / "emdi-demo/report.html").read_text()
    rows = pd.read_parquet(tmp_path / "emdi-demo/view").query("pm10 >= 24")
    name, count = next(rows.region.value_counts().items())
    assert [name, str(count), str(rows[rows.region == name].user.nunique())] in [
        line.rsplit(maxsplit=2) for line in first.stdout.splitlines()
    ]


def test_the_summary_and_the_three_formats(town, command, tmp_path):
    status, output, summary = command("enrich", *enrich_flags(town, out=tmp_path / "view", timezone="Europe/Rome"))
    rows = pd.read_parquet(tmp_path / "view")
    assert (status, output) == (0, "")
    coarse = (rows.accuracy > emdi.open(tmp_path / "view").metadata["variables"]["no2"]["cell_m"]).sum()
    for part in (
        "100,000",
        f"{rows.region.count():,} (",
        "read as UTC",
        "µg/m³ from kg m**-3",
        f"{coarse} (0.5%) state an accuracy",
    ):
        assert part in summary
    table, as_csv, as_json = (
        command("top", tmp_path / "view", "-n", 2, "--format", style)[1] for style in ("table", "csv", "json")
    )
    assert json.loads(as_json) == pd.read_csv(io.StringIO(as_csv)).to_dict("records")
    assert json.loads(as_json)[0]["fixes"] == rows.region.value_counts().max() == int(table.splitlines()[1].split()[-2])
    assert "Particulate matter" in command("mean", tmp_path / "view", "pm10")[2]


def test_the_summary_says_when_the_grid_is_too_coarse(town):
    view = emdi.enrich(town["traces"], grid(20, lon=(11.25, 12), lat=(44.5, 45.25)), town["regions"])
    assert (
        "1 grid cell of about 70.4 km behind the fixes in the regions: too few to tell the regions apart"
        in view.summary()
    )


def test_names_stay_text(command, tmp_path):
    emdi.enrich(fixes((10, 44)), regions=WORLD.assign(name="=SUM(A1)\x1b[2J"), out=tmp_path / "view")
    assert list(csv.reader(io.StringIO(command("top", tmp_path / "view", "--format", "csv")[1])))[1] == [
        "'=SUM(A1)\x1b[2J",
        "1",
        "",
    ]
    assert "\x1b" not in command("top", tmp_path / "view")[1]
    assert json.loads(command("top", tmp_path / "view", "--format", "json")[1]) == [
        {"region": "=SUM(A1)\x1b[2J", "fixes": 1, "people": None}
    ]


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("traces", "absent.csv", "absent.csv does not exist"),
        ("environment", "absent.nc", "absent.nc does not exist"),
        ("regions", "absent.shp", "absent.shp does not exist"),
        ("traces", ("bad.parquet", "PAR1 and no more"), "bad.parquet cannot be read"),
        ("traces", ("empty.csv", ""), "empty.csv is empty"),
        ("traces", ("header.csv", "lon,lat,time\n"), "no rows"),
        ("traces", ("timeless.csv", "lon,lat\n11.3,44.5\n"), "--columns time="),
        ("traces", ("metres.csv", f"x,y,time\n686000,4930000,{NOON}\n"), "WGS 84 degrees"),
        (
            "traces",
            ("swapped.csv", f"lat,lon,time\n11.3,44.5,{NOON}\n"),
            "longitude 44.5 to 44.5, latitude 11.3 to 11.3; the regions: longitude 11.24",
        ),
        ("traces", ("late.csv", "lon,lat,time\n11.3,44.5,2030-01-01T00:00Z\n"), "fixes run from 2030-01-01 00:00"),
        ("environment", ("bad.nc", "<html>Please log in</html>"), "bad.nc cannot be read as NetCDF"),
        ("environment", ("bad.grib", "nothing"), "holds no GRIB message"),
        ("regions", ("bad.geojson", "{"), "bad.geojson cannot be read"),
        ("variable", "pm11", "one of: pm10, no2"),
        ("region_name", "NOME", "its fields: name (Westgate), borough (West)"),
        ("timezone", "Mars/Olympus", "Europe/Rome"),
        ("precision", "13", "from 1 to 12"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(flag, value, cause, town, command, tmp_path):
    value = write(tmp_path / value[0], value[1]) if isinstance(value, tuple) else value
    (tmp_path / "out").mkdir()
    status, output, messages = command("enrich", *enrich_flags(town, out=tmp_path / "out/view", **{flag: value}))
    assert (status, output) == (2, "")
    assert cause in messages.splitlines()[-1]
    assert not list((tmp_path / "out").iterdir())


def test_config_supplies_flags_and_the_command_line_wins(town, command, tmp_path):
    config = write(
        tmp_path / "run.toml",
        f"""engine = "embedded"
        [enrich]
        traces = ["{town["traces"]}"]
        environment = "{town["environment"][1]}"
        variable = {{ no2 = "gas" }}
        columns = {{ user = "accuracy" }}
        precision = 3
        overwrite = true
        out = "{tmp_path / "view"}"
        [mean]
        view = "{tmp_path / "view"}"
        variable = "gas"
        by = "geohash"
        format = "json"
        """,
    )
    assert command("enrich", "--config", config, "--precision", 2)[0] == 0
    assert json.loads(command("mean", "--config", config)[1])[0]["geohash"] == "sr"
    assert "input_user" in pd.read_parquet(tmp_path / "view")
    status, _, message = command("top", "--config", write(config, "[top]\nwere = 1"))
    assert status == 2 and "'were', which is no flag" in message


def test_the_example_run_file(data, command, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    assert command("enrich", "--config", "conf/bologna.toml", "--out", tmp_path / "view")[0] == 0
    assert command("top", tmp_path / "view", "--config", "conf/bologna.toml")[1].splitlines()[1].split() == [
        "Porto",
        "2208",
        "28",
    ]


def test_an_interrupt_ends_the_run_and_leaves_nothing(town, tmp_path):
    header, rows = town["traces"].read_text().split("\n", 1)
    traces = write(tmp_path / "long.csv", f"{header}\n{rows * 40}")
    words = [
        sys.executable,
        "-m",
        "emdi",
        "enrich",
        "-q",
        *enrich_flags(town, traces=traces, out=tmp_path / "out/view"),
    ]
    with subprocess.Popen(words, env=clean_environment(), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob("out/.view.staging-*/part-*")):
            time.sleep(0.005)
        process.terminate()
        try:
            assert (process.communicate(timeout=60)[1], process.returncode) == ("emdi: interrupted\n", 130)
        finally:
            process.kill()
    assert not list((tmp_path / "out").iterdir())
