"""Readings inside MQTT payloads."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from stillwell.config.tags import spelt

LARGEST_PAYLOAD = 256 * 1024  # bytes
MILLISECONDS_FROM = 1e11  # as seconds this would be the year 5138

STATES = {
    "on": 1.0, "open": 1.0, "opened": 1.0, "true": 1.0, "running": 1.0,
    "off": 0.0, "closed": 0.0, "false": 0.0, "stopped": 0.0,
}  # fmt: skip


def parse_payload(payload: bytes, is_json: bool) -> Any:
    """Raises ValueError, as do the functions below, for anything malformed."""
    text = payload.decode("utf-8-sig")
    try:
        return json.loads(text) if is_json else text.strip().strip('"')
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def trail(document: Any, path: str | None, where: Mapping[str, str]) -> tuple[list[Any], bool]:
    """What a dotted path passes through, down to its value; and whether `where` picked an element on the way.

    A number in the path indexes an array, and a key may itself contain dots. Raises LookupError if it leads nowhere.
    """
    steps, picked = [document], False
    while path:
        here, (key, _, rest) = steps[-1], path.partition(".")
        if isinstance(here, dict) and (path in here or key in here):
            found, path = (here[path], "") if path in here else (here[key], rest)
        elif isinstance(here, list) and key.isdecimal() and len(key) < 10 and int(key) < len(here):
            found, path = here[int(key)], rest
        elif isinstance(here, list) and where and not key.isdecimal():
            found, picked = next((each for each in reversed(here) if _meets([*steps, each], where)), None), True
            if found is None:
                raise LookupError(f"no element with {_terms(where)}")
        else:
            raise LookupError(f"no field {key!r}")
        steps.append(found)
    return steps, picked


def _meets(steps: list[Any], where: Mapping[str, str]) -> bool:
    """Each key is taken from the innermost step that has it."""
    for key, wanted in where.items():
        for step in reversed(steps):
            with suppress(LookupError):
                value = trail(step, key, {})[0][-1]
                break
        else:
            return False
        if isinstance(value, dict | list) or spelt(value) != wanted:
            return False
    return True


def _terms(where: Mapping[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in where.items())


def locate(document: Any, path: str | None, where: Mapping[str, str]) -> list[Any]:
    """The trail to a tag's value, in a message that is meant for it."""
    steps, picked = trail(document, path, where)
    if where and not picked and not _meets(steps[-2::-1], where):
        raise LookupError(f"not {_terms(where)}")
    return steps


def number(value: Any) -> float | None:
    """None for an explicit "no value": null or nothing."""
    if value is None or value in ("", "null"):
        return None
    if isinstance(value, str) and value.strip().lower() in STATES:
        return STATES[value.strip().lower()]
    if not isinstance(value, str | int | float) or "_" in str(value):
        raise ValueError("not a number")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def timestamp(value: Any) -> float:
    """Seconds since 1970, from seconds, milliseconds, or ISO 8601 with a zone."""
    if isinstance(value, str) and ":" in value:
        time = datetime.fromisoformat(value)
        if time.tzinfo is None:
            raise ValueError("a time without a zone")
        return time.timestamp()
    seconds = number(value)
    if seconds is None or not abs(seconds) < 1000 * MILLISECONDS_FROM:
        raise ValueError("not a time")
    return seconds / 1000 if seconds > MILLISECONDS_FROM else seconds
