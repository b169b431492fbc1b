"""docs/speed.md, from the results of `make bench`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_PEERS = {"sedonadb": "SedonaDB", "duckdb": "DuckDB", "geopandas": "GeoPandas", "sedona": "Sedona on Spark"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _verdict(target: str, met: bool | None) -> str:
    return "" if met is None else f"{target}: {'met' if met else '**missed**'}"


def speed_page(results: dict[str, Any]) -> str:
    races, rows = results["races"], []
    for race in races.values():
        tools, target = race["tools"], race["target"]
        times = [f"{tools[tool]['time_s']:.2f}" if tool in tools else "" for tool in ("emdi", *_PEERS)]
        verdict = _verdict(f"{target:g}x", race["speedup"] >= target) if target else ""
        rows.append([race["name"], *times, f"{race['speedup']:.1f}x", verdict, f"{tools['emdi']['peak_mb']:,}"])
    checks = [row for group in results["checks"].values() for row in group]
    if {"top", "200m"} <= set(races):
        small, large = (races[key]["tools"]["emdi"] for key in ("top", "200m"))
        ratio = large["time_s"] / small["time_s"]
        figure = f"{ratio:.1f}x the time, {large['peak_mb']:,} MB"
        checks.insert(0, ("200 M against 20 M fixes", figure, "11x, 4 GB", ratio <= 11 and large["peak_mb"] < 4000))
    return (
        Path(__file__)
        .with_name("speed.template.md")
        .read_text()
        .format(
            machine=results["machine"],
            versions=", ".join(f"{name} {version}" for name, version in results["versions"].items()),
            difference=max(
                (tool["difference"] for race in races.values() for tool in race["tools"].values()), default=0
            )
            * 1e6,
            races=table(["Case", "EMDI", *_PEERS.values(), "Lead", "Target", "EMDI's peak (MB)"], rows),
            checks=table(
                ["What", "Measured", "Target"],
                ([what, figure, _verdict(target, met)] for what, figure, target, met in checks),
            ),
        )
    )
