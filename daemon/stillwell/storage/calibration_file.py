"""A learned plant's calibration, as named arrays."""

import io
from dataclasses import fields
from typing import Any

import numpy as np

from stillwell.core.pruning import Rule
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.expectations import HORIZONS, MODELS, RIVALS, Columns, Expectations, Scales
from stillwell.detectors.learned.insurance import WINDOWS
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.storage.arrays import read_arrays


def _arrays(part: Any) -> dict[str, Any]:
    found = {each.name: getattr(part, each.name) for each in fields(part)}
    return {name: value for name, value in found.items() if isinstance(value, np.ndarray | float)}


def calibration_content(calibration: Calibration) -> bytes:
    arrays = _arrays(calibration) | _arrays(calibration.expectations) | _arrays(calibration.expectations.scales)
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **arrays)
    return content.getvalue()


def _check(arrays: dict[str, Any], model: LearnedModel) -> None:
    count, terms, pairs = len(model.tags), len(arrays["weights"]), len(arrays["pairs"])
    each = len(HORIZONS), RIVALS, count
    by_tag = (
        "centre",
        "span",
        "zero",
        "origin",
        "flattest",
        "slack",
        "noise",
        "resolution",
        "is_status",
        "moves",
        "confidence",
        "smallest",
        "gates",
    )
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(by_tag, (count,))
    shapes |= {"extremes": (2, count), "stillness": (2, count), "pairs": (pairs, 2), "places": (2, terms)}
    shapes |= {
        "spread": (4, *each),
        "usual": each,
        "rare": each,
        "steady": each,
        "neighbours": (len(arrays["neighbours"]), count),
    }
    shapes |= {"odds": (2,), "threshold": (), "patience": (2, len(model.sensors))}
    shapes |= {"tolerance": (len(WINDOWS), len(model.relations))}
    for name, shape in shapes.items():
        if arrays[name].shape != shape or np.isnan(arrays[name]).any():
            raise ValueError(f"{name}: must be {shape} numbers for these relations, but is {arrays[name].shape}")
    rows, columns = arrays["places"]
    ends = MODELS * count, Columns.of(count).products + 2 * pairs, count, count, count + 1
    for numbers, end in zip(
        (rows, columns, arrays["pairs"], arrays["neighbours"], arrays["gates"] + 1), ends, strict=True
    ):
        if ((numbers < 0) | (numbers >= end)).any():
            raise ValueError("refers to a tag that the relations do not list")


def parse_calibration(content: bytes, model: LearnedModel, rule: Rule) -> Calibration:
    """Raises ValueError if it is not one, or is not this model's."""

    def built(kind: Any, **given: Any) -> Any:
        return kind(**{each.name: arrays[each.name] for each in fields(kind) if each.name not in given}, **given)

    try:
        _check(arrays := read_arrays(content), model)
    except (KeyError, TypeError) as error:
        raise ValueError("not a calibration as `stillwell learn` writes it") from error
    expectations = built(Expectations, scales=built(Scales))
    calibration: Calibration = built(
        Calibration, rule=rule, expectations=expectations, threshold=float(arrays["threshold"])
    )
    return calibration
