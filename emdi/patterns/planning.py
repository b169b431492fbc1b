"""Capacity planning from Python. It starts no engine."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from emdi.errors import InputError
from emdi.patterns import capacity, petri
from emdi.patterns.capacity import DEFAULT_STEPS, Simulation
from emdi.patterns.topology import SYNCS, Grid

if TYPE_CHECKING:
    from emdi.patterns.result import Patterns

Sync = Literal["local", "global"]
DEFAULT_SIGMA = 0.25
_RATIOS = tuple(quarter / 4 for quarter in range(4, 49))


def simulate(
    grid: str | None = None,
    *,
    ratio: float | None = None,
    sigma: float | None = None,
    sync: Sync = "local",
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    measured: Patterns | str | os.PathLike[str] | None = None,
) -> Simulation:
    """Say whether a grid keeps pace, when one node would need `ratio` hours for each hour of data.

    With `measured`, a result of `mine`, that run's regions and times take the place of `grid` and `sigma`.
    """
    if measured is None:
        if grid is None or ratio is None:
            raise InputError("Give --grid and --ratio, or --measured with the folder of a real run.")
        return capacity.simulate(Grid.parse(grid), ratio, DEFAULT_SIGMA if sigma is None else sigma, sync, steps, seed)
    from emdi.patterns import api

    result = api.open(measured) if isinstance(measured, str | os.PathLike) else measured
    times_h, run = result.measured_h(), result.metadata["run"]
    if sigma is not None or (grid is not None and str(Grid.parse(grid)) != run["partition"].split()[0]):
        raise InputError(
            f"--measured brings its own regions ({run['partition']}) and spread. Leave out --grid and --sigma."
        )
    return capacity.replay(times_h, run["neighbours"], run["partition"], ratio, sync, steps)


def fewest_nodes(
    *, ratio: float, sigma: float = DEFAULT_SIGMA, sync: Sync = "local", steps: int = DEFAULT_STEPS, seed: int = 0
) -> Simulation:
    """Return the simulation of the smallest grid that keeps pace."""
    return capacity.fewest_nodes(ratio, sigma, sync, steps, seed)


def sweep(
    grids: Sequence[str] = ("3x3", "4x4", "5x5"),
    ratios: Sequence[float] = _RATIOS,
    sigmas: Sequence[float] = (0.25, 0.5, 1.0),
    *,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
) -> list[Simulation]:
    """Simulate every combination under both synchronisations. The defaults are the paper's experiments."""
    cases = itertools.product(sigmas, map(Grid.parse, grids), SYNCS, ratios)
    return [capacity.simulate(grid, ratio, sigma, sync, steps, seed) for sigma, grid, sync, ratio in cases]


def petri_net(grid: str, *, sync: Sync = "local", ratio: float = 1.0, sigma: float = DEFAULT_SIGMA) -> bytes:
    """Return the timed Petri net of a grid as a PNML document."""
    tiles = Grid.parse(grid)
    capacity.check_load(ratio, sigma)
    return petri.as_pnml(tiles, sync, ratio / len(tiles), sigma * ratio / len(tiles))
