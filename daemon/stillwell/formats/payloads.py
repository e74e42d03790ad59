"""Readings inside MQTT payloads."""

import json
import math
from datetime import datetime
from typing import Any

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


def lookup(document: Any, path: str | None) -> Any:
    """Follow a dotted path. A number in it indexes a list, and a key may itself contain dots."""
    while path:
        if isinstance(document, dict) and path in document:
            return document[path]
        key, _, path = path.partition(".")
        if isinstance(document, dict) and key in document:
            document = document[key]
        elif isinstance(document, list) and key.isdecimal() and int(key) < len(document):
            document = document[int(key)]
        else:
            raise LookupError(key)
    return document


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
