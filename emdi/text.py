"""Text that is bound for a spreadsheet or a terminal stays text."""

import re
from typing import Any


def as_spreadsheet_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = (
        isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"-[\d.]+", value)
    )
    return f"'{value}" if is_formula else value


def printable(text: str) -> str:
    """Keep names from files from steering the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
