"""Matching the names that users type against the valid choices."""

import difflib
from collections.abc import Iterable

from bench.utils.errors import UsageError


def normalize_name(name: str) -> str:
    """Returns the form in which names are compared: stripped, in lowercase, and with `-` for `_`."""
    return name.strip().lower().replace("_", "-")


def match_name(name: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that equals `name`, or else the first that does after normalization, or None."""
    matches = [choice for choice in choices if normalize_name(choice) == normalize_name(name)]
    return name if name in matches else next(iter(matches), None)


def resolve_name(kind: str, name: str, choices: Iterable[str]) -> str:
    """Returns the choice that matches `name`.

    Raises:
        UsageError: "Unknown {kind} '{name}'", followed by the closest choice and all valid choices.
    """
    choices = list(dict.fromkeys(choices))
    if (match := match_name(name, choices)) is not None:
        return match
    closest = difflib.get_close_matches(normalize_name(name), choices, n=1)
    suggestion = f" Did you mean '{closest[0]}'?" if closest else ""
    raise UsageError(f"Unknown {kind} '{name}'.{suggestion} Valid choices: {', '.join(choices) or 'none'}.")
