"""A result as an aligned table, CSV or JSON."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from emdi.text import as_spreadsheet_text, printable

if TYPE_CHECKING:
    import pandas as pd


def records(result: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows in JSON's own types. What is missing or not finite is None."""
    rows = result.astype(object).where(result.notna(), None).to_dict("records")
    return json.loads(json.dumps(rows, default=_plain), parse_constant=lambda _: None)


def render(result: pd.DataFrame, style: str) -> str:
    if style == "json":
        return json.dumps(records(result), ensure_ascii=False)
    if style == "csv":
        return result.map(as_spreadsheet_text).rename(columns=as_spreadsheet_text).to_csv(index=False).rstrip("\n")
    return _table(result)


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else _spell(value)


def _spell(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _table(result: pd.DataFrame) -> str:
    columns = []
    for position, (name, series) in enumerate(result.items()):
        is_measure = position > 0 and series.dtype.kind in "fiu"
        is_float = is_measure and series.dtype.kind == "f"
        places = next(n for n in range(5) if n == 4 or series.round(n).equals(series)) if is_float else None
        cells = [str(name), *(_cell(value, places) for value in series.astype(object).where(series.notna(), "-"))]
        cells = [printable(cell).replace("\n", " ") for cell in cells]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_measure else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _cell(value: Any, places: int | None) -> str:
    if places is not None and isinstance(value, float):
        return f"{value:.{places}f}" if value == 0 or 0.01 <= abs(value) < 1e7 else f"{value:.5g}"
    return _spell(value)
