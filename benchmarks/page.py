"""docs/speed.md, from the results of `make bench`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.cases import CASES

_PEERS = {"sedonadb": "SedonaDB", "duckdb": "DuckDB", "geopandas": "GeoPandas", "sedona": "Sedona on Spark"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _verdict(target: str, met: bool | None) -> str:
    return "" if met is None else f"{target}: {'met' if met else '**missed**'}"


def _section(section: ModuleType, measured: dict[str, list]) -> str:
    rows = [row for name in section.CHECKS for row in measured.get(name, ())]
    cells = ([what, figure, _verdict(target, met)] for what, figure, target, met in rows)
    return f"## {section.TITLE}\n\n{table(['What', 'Measured', 'Target'], cells)}\n\n{section.METHOD.strip()}"


def speed_page(results: dict[str, Any], sections: Sequence[ModuleType]) -> str:
    races, rows, scaling = {name: results["races"][name] for name in CASES if name in results["races"]}, [], ""
    for race in races.values():
        tools, target = race["tools"], race["target"]
        times = [f"{tools[tool]['time_s']:.2f}" if tool in tools else "" for tool in ("emdi", *_PEERS)]
        verdict = _verdict(f"{target:g}x", race["speedup"] >= target) if target else ""
        rows.append([race["name"], *times, f"{race['speedup']:.1f}x", verdict, f"{tools['emdi']['peak_mb']:,}"])
    if {"top", "200m"} <= set(races):
        small, large = (races[key]["tools"]["emdi"] for key in ("top", "200m"))
        ratio = large["time_s"] / small["time_s"]
        verdict = _verdict("at most 11x, under 4 GB", ratio <= 11 and large["peak_mb"] < 4000)
        scaling = f"200 M fixes take {ratio:.1f}x the time of 20 M ({verdict})."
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
            scaling=scaling,
            sections="\n\n".join(_section(section, results["checks"]) for section in sections),
        )
    )
