"""A result as an aligned table, CSV or JSON."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from emdi.text import as_spreadsheet_text, printable

if TYPE_CHECKING:
    import pandas as pd


def render(result: pd.DataFrame, style: str) -> str:
    if style == "json":
        rows = result.astype(object).where(result.notna(), None).to_dict("records")
        return json.dumps(rows, ensure_ascii=False, default=_spell)
    if style == "csv":
        return result.map(as_spreadsheet_text).rename(columns=as_spreadsheet_text).to_csv(index=False).rstrip("\n")
    return _table(result)


def _spell(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _table(result: pd.DataFrame) -> str:
    import pandas as pd

    columns = []
    for position, (name, series) in enumerate(result.items()):
        is_measure = position > 0 and series.dtype.kind in "fiu"
        cells = [str(name), *("-" if pd.isna(value) else _cell(value, is_measure) for value in series.astype(object))]
        cells = [printable(cell).replace("\n", " ") for cell in cells]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_measure else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _cell(value: Any, is_measure: bool) -> str:
    if is_measure and isinstance(value, float):
        return f"{value:.4f}" if 0.01 <= abs(value) < 1e7 else f"{value:.5g}"
    return _spell(value)
