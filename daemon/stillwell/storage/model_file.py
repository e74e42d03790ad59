"""The model file: a plant's matrices as JSON."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from stillwell.core.model import Floats
from stillwell.detectors.given.linear import LinearModel, Regimes, observed_rank
from stillwell.files.access import Strict, blaming, read_json

MOST_SENSORS, MOST_STATES = 2000, 500  # and as many inputs as sensors


def check_name(name: str) -> str:
    if not name or name != name.strip() or "|" in name or not name.isprintable():
        raise ValueError("a name must be printable, without '|' or outer spaces")
    return name


Name = Annotated[str, AfterValidator(check_name)]
Names = Annotated[list[Name], Field(max_length=MOST_SENSORS)]
Matrix = list[list[float]]


class RegimeFile(Strict):
    input: str
    value: float | None = None
    Q: Matrix


class ModelFile(Strict):
    format: Literal[1]
    period_s: float = Field(ge=1e-4)
    states: Annotated[Names, Field(min_length=1, max_length=MOST_STATES)]
    inputs: Names
    sensors: Names = Field(min_length=1)
    A: Matrix
    B: Matrix
    B_next: Matrix | None = None
    C: Matrix
    offset: list[float] | None = None
    Q: Matrix
    R: Matrix
    critical: Matrix | None = None
    gain: Matrix | None = None
    setpoint: list[float] | None = None
    regimes: list[RegimeFile] = []
    units: dict[str, str] = {}
    ranges: dict[str, tuple[float | None, float | None]] = {}
    statuses: dict[str, tuple[float, float]] = {}


def read_model(path: Path) -> LinearModel:
    file = read_json(path, ModelFile)
    with blaming(path):
        return _checked(file)


def listed(fields: Mapping[str, Any]) -> dict[str, Any]:
    """With arrays as lists."""
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}


def model_json(model: LinearModel) -> str:
    plain = listed({name: getattr(model, name) for name in ModelFile.model_fields if name != "format"})
    plain["regimes"] = []
    if regimes := model.regimes:
        for which, value, Q in zip(regimes.inputs, regimes.values, regimes.Q, strict=True):
            plain["regimes"].append(
                RegimeFile(input=model.inputs[which], value=None if np.isnan(value) else value, Q=Q.tolist())
            )
    return ModelFile(format=1, **plain).model_dump_json(exclude_defaults=True)


def shaped(name: str, rows: Any, shape: tuple[int, ...], meaning: str) -> Floats:
    if rows is None or (0 in shape and not any(rows)):
        return np.zeros(shape)
    if len(shape) == 2 and len({len(row) for row in rows}) > 1:
        raise ValueError(f"{name}: its rows differ in length")
    array = np.array(rows, float)
    if array.shape != shape:
        found, wanted = (" x ".join(map(str, sizes)) for sizes in (array.shape, shape))
        raise ValueError(f"{name}: is {found}, but must be {wanted} ({meaning})")
    return array


def covariance(name: str, matrix: Floats, least: float) -> Floats:
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    correlation = matrix / np.outer(scale, scale)
    if not np.allclose(correlation, correlation.T, atol=1e-6):
        raise ValueError(f"{name}: a covariance must be symmetric")
    if np.linalg.eigvalsh(correlation).min() < least:
        raise ValueError(f"{name}: must be positive {'definite' if least > 0 else 'semidefinite'}")
    return (matrix + matrix.T) / 2


def _regimes(file: ModelFile) -> Regimes | None:
    if not file.regimes:
        return None
    if unknown := [regime.input for regime in file.regimes if regime.input not in file.inputs]:
        raise ValueError(f"regimes: there is no input {unknown[0]!r}")
    name, shape = "regimes.Q", (len(file.states),) * 2
    return Regimes(
        np.array([file.inputs.index(regime.input) for regime in file.regimes]),
        np.array([regime.value for regime in file.regimes], float),
        np.array([covariance(name, shaped(name, r.Q, shape, "states x states"), -1e-9) for r in file.regimes]),
    )


def check_tags(
    sensors: list[str], inputs: list[str], states: list[str], units: Mapping[str, str],
    ranges: Mapping[str, tuple[float | None, float | None]], statuses: Mapping[str, tuple[float, float]],
) -> None:  # fmt: skip
    tags = sensors + inputs
    for what, names in (("states", states), ("sensors and inputs", tags)):
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{what}: {name!r} appears {count} times")
    for key, given, known in (
        ("units", units, tags + states),
        ("ranges", ranges, tags),
        ("statuses", statuses, inputs),
    ):
        if unknown := sorted(set(given) - set(known)):
            raise ValueError(f"{key}: does not apply to {unknown[0]!r}")
    for name, (low, high) in [*ranges.items(), *statuses.items()]:
        if low is not None and high is not None and low >= high:
            raise ValueError(f"{name}: the lower of its two values must come first")


def _checked(file: ModelFile) -> LinearModel:
    check_tags(file.sensors, file.inputs, file.states, file.units, file.ranges, file.statuses)
    n, p, m = len(file.states), len(file.inputs), len(file.sensors)
    critical = np.eye(n)
    if file.critical is not None:
        critical = shaped("critical", file.critical, (len(file.critical), n), "outputs x states")
        if not critical.any():
            raise ValueError("critical: names no state; leave it out to make every state critical")
    model = LinearModel(
        period_s=file.period_s,
        states=tuple(file.states),
        inputs=tuple(file.inputs),
        sensors=tuple(file.sensors),
        A=shaped("A", file.A, (n, n), "states x states"),
        B=shaped("B", file.B, (n, p), "states x inputs"),
        B_next=shaped("B_next", file.B_next, (n, p), "states x inputs"),
        C=shaped("C", file.C, (m, n), "sensors x states"),
        offset=shaped("offset", file.offset, (n,), "states"),
        Q=covariance("Q", shaped("Q", file.Q, (n, n), "states x states"), -1e-9),
        R=covariance("R", shaped("R", file.R, (m, m), "sensors x sensors"), 1e-12),
        critical=critical,
        setpoint=shaped("setpoint", file.setpoint, (n,), "states"),
        gain=None if file.gain is None else shaped("gain", file.gain, (p, n), "inputs x states"),
        regimes=_regimes(file),
        units=file.units,
        ranges=file.ranges,
        statuses=file.statuses,
    )
    if (rank := observed_rank(model.A, model.C)) < n:
        raise ValueError(f"C: the sensors observe only {rank} of the {n} states' dimensions")
    return model
