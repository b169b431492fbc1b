"""The rule for whatever is made to be passed on: each number rests on enough different people."""

from __future__ import annotations

from emdi.errors import InputError

DEFAULT_MIN_PEOPLE = 5


def check_min_people(min_people: int, *, has_users: bool) -> None:
    if min_people < 0:
        raise InputError(f"--min-people is 0 or more, not {min_people}.")
    if min_people and not has_users:
        raise InputError(
            f"Each number shown must rest on {min_people} people, and without a user column they cannot be counted. "
            "Name one to enrich (--columns user=...), or give --min-people 0 if the traces identify nobody."
        )


def hidden_label(min_people: int) -> str:
    """Nobody and a few look alike, or a hidden area would tell that someone was there."""
    return f"Hidden: fewer than {min_people} people" if min_people > 1 else "No data"
