"""A network's plan, which a bundle may hold so that the page can draw it."""

from typing import Literal

from stillwell.files.access import Strict, blaming
from stillwell.storage.bundle import Bundle

PLAN = "plan.json"
Point = tuple[float, float]  # in a box whose longer side is 1000, with y downward


class Feature(Strict):
    name: str
    kind: Literal["junction", "reservoir", "tank", "pipe", "pump", "valve"]
    at: Point
    tags: dict[str, str] = {}  # with what each measures
    full: float = 0  # a tank's level, in its tag's unit


class Drawing(Strict):
    size: Point
    pipes: list[tuple[float, float, float, float]]
    features: list[Feature]


def read_plan(bundle: Bundle) -> Drawing | None:
    with blaming(bundle.folder / PLAN):
        return Drawing.model_validate_json(content) if (content := bundle.file(PLAN)) else None
