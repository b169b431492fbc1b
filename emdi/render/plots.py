"""Matplotlib figures, and the colours of every picture. All of them suit colour-blind readers."""

from __future__ import annotations

import io
from typing import Any

from emdi.collect.paths import PathLike
from emdi.errors import require
from emdi.render.files import check_suffix, write_file

CHART_SUFFIXES = (".png", ".svg", ".pdf")
# Okabe and Ito's palette, for things of different kinds.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
# ColorBrewer's YlGnBu and YlOrBr (Cynthia Brewer), which darken steadily: for amounts, and for air.
AMOUNT_RAMP = ("#edf8b1", "#c7e9b4", "#7fcdbb", "#41b6c4", "#2c7fb8", "#253494")
AIR_RAMP = ("#fff7bc", "#fee391", "#fec44f", "#fe9929", "#d95f0e", "#993404")


def figure(width_in: float = 8, height_in: float = 5) -> Any:
    """Return a Figure that leaves pyplot's state alone. Pass users' text through `literal`."""
    module = require("matplotlib.figure", "maps")
    return module.Figure(figsize=(width_in, height_in), dpi=130, layout="constrained")


def save(picture: Any, out: PathLike) -> None:
    picture.savefig(file := io.BytesIO(), format=check_suffix(out, CHART_SUFFIXES)[1:])
    write_file(out, file.getvalue())


def literal(text: str) -> str:
    """Keep Matplotlib from reading text between dollar signs as a formula."""
    return text.replace("$", r"\$")
