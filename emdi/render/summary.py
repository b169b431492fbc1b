"""The words around the numbers: what a run did, and what a result's variables are."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from emdi.join.layers import STATUSES
from emdi.text import printable
from emdi.view.manifest import Manifest, total

if TYPE_CHECKING:
    import pandas as pd


def summarise(manifest: Manifest) -> str:
    counts, batches = total(manifest, "counts"), manifest["batches"]
    fixes = counts["fixes"]
    rows = [("Rows read", f"{counts['read']:,}" + (f" in {len(batches)} batches" if len(batches) > 1 else ""))]
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in total(manifest, "rejected").most_common())
    rows.append(("Rejected", f"{counts['rejected']:,}" + (f", kept in _rejected/ ({reasons})" if reasons else "")))
    if counts["at_0_0"]:
        rows.append(("At 0, 0", f"{counts['at_0_0']:,}, kept; a receiver without a fix reports that position"))
    users = dict.fromkeys(name for batch in batches for name in batch["user_columns"])
    rows.append(
        ("People", f"by column {', '.join(users)}" if users else "not counted; name a column with --columns user=...")
    )
    rows.append(("Time", _time(manifest)))
    if regions := manifest["regions"]:
        rows.append(("In a region", f"{_share(counts['in_region'], fixes)}; {count_of(regions['count'], 'region')}"))
        rows += [("", note) for note in regions["notes"]]
    for name, details in manifest["variables"].items():
        found, sources = total(manifest, "variables", name, "counts"), batches[-1]["variables"][name]["sources"]
        misses = "".join(f"; {word} {found[word]:,}" for word in STATUSES[1:] if found[word])
        rows += [(name, describe_variable(details)), ("", f"matched {_share(found['ok'], fixes)}{misses}")]
        rows += [("", line) for line in _sources(manifest, details, sources)]
        if counts["with_accuracy"] and details["cell_m"]:
            worse = _share(found["coarser_than_cell"], counts["with_accuracy"])
            rows.append(("", f"{worse} state an accuracy worse than a cell"))
    return aligned(rows)


def aligned(rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return printable("\n".join(f"{label:<{width}}  {text}".rstrip() for label, text in rows))


def describe_variable(details: dict[str, Any]) -> str:
    what = f'"{details["long_name"]}" ({details["source_name"]})' if details["long_name"] else details["source_name"]
    unit = f"in {details['unit']}" if details["unit"] else "unit not stated"
    return f"{what}, {unit}{' ' * bool(details['conversion'])}{details['conversion']}, {details['period']}"


def footnotes(result: pd.DataFrame) -> list[str]:
    """Say what the rows of a result leave unsaid."""
    notes = [f"{name}: {describe_variable(details)}" for name, details in result.attrs.get("variables", {}).items()]
    ids = result.attrs.get("region_ids")
    if count := result.attrs.get("ungrouped_fixes"):
        where = "outside all regions" if ids is not None else f"without a {result.columns[0]}"
        notes.append(f"Not ranked: {count_of(count, 'fix', 'fixes')} {where}")
    for name, count in Counter(result["region"]).items() if ids else ():
        if count > 1:
            same = [str(region) for region, other in zip(ids or (), result["region"], strict=False) if other == name]
            notes.append(f"{count} regions are called {name}; in the order shown, region_id {', '.join(same)}")
    return [printable(note) for note in [*notes, *result.attrs.get("notes", ())]]


def spell_distance(metres: float) -> str:
    return (
        f"{metres / 1000:.{2 if metres < 9950 else 3}g} km"
        if metres >= 995
        else f"{metres:.2g} m"
        if metres < 99
        else f"{round(metres, -1):.0f} m"
    )


def count_of(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({part / max(whole, 1):.1%})"


def _time(manifest: Manifest) -> str:
    batches, counts = manifest["batches"], total(manifest, "time_counts")
    columns = dict.fromkeys(name for batch in batches for name in batch["time_columns"])
    if not columns:
        return "no time column"
    zones = " and ".join(dict.fromkeys(zone for batch in batches for zone in batch["time_zones"]))
    words = {
        "clock": f"clock time in {zones}",
        "utc": "UTC",
        "offset": "clock time with its offset",
        "epoch": "epoch time",
    }
    spans = [batch["extent"]["time"] for batch in batches if "time" in batch["extent"]]
    parts = [f"column {', '.join(columns)}, read as {' and '.join(word for key, word in words.items() if counts[key])}"]
    parts.append(f"{min(span[0] for span in spans)} to {max(span[1] for span in spans)} UTC")
    oddities = {
        "date_only": "with a date only, read as midnight",
        "skipped": "in an hour that the clocks skipped, moved forward",
        "repeated": "in an hour that the clocks repeated, read as its first pass",
    }
    return "; ".join([*parts, *(f"{counts[key]:,} {text}" for key, text in oddities.items() if counts[key])])


def _sources(manifest: Manifest, details: dict[str, Any], sources: list[dict[str, Any]]) -> list[str]:
    lines, regions = [], manifest["regions"]
    for index, source in enumerate(sources):
        noun = "grid cell" if source["kind"] == "grid" else "station"
        if manifest["options"]["join"]["method"] == "sketch":
            used = count_of(source["sites_used"], "sketch", "sketches")
        else:
            size = f" of about {spell_distance(details['cell_m'])}" if details["cell_m"] and not index else ""
            used = count_of(source["sites_used"], noun) + size
        lines += [f"{used} behind the fixes{' in the regions' if regions else ''}", *source["notes"]]
    if regions and 0 < sum(source["sites_used"] for source in sources) < min(regions["count"], 4):
        lines[0] += ": too few to tell the regions apart"
    return lines
