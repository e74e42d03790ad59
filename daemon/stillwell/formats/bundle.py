"""The bundle: a folder of data, never code, that training writes and the daemon reads."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, JsonValue

from stillwell.core.checks import STATISTICS
from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.core.tuning import Tuning
from stillwell.errors import BadInput
from stillwell.formats.files import Strict, read_bytes, read_json
from stillwell.formats.model_file import model_json, read_model

MANIFEST, MODEL, TUNING = "manifest.json", "model.json", "calibration.json"
LOCALIZER, GENERATOR = "localizer.onnx", "generator.onnx"
DIAGNOSER, PREDICTOR = "diagnoser.onnx", "predictor.onnx"  # not every bundle has these


class Manifest(Strict):
    format: Literal[1]
    seed: int
    pruning: Rule
    sha256: dict[str, str]
    measured: dict[str, JsonValue]  # training's own figures, for people


class TuningFile(Strict):
    confidence: list[Annotated[float, Field(ge=0, le=1)]]
    slope: float
    intercept: float
    model_error: float = Field(ge=0)
    naming_evidence: float = Field(gt=0)
    mismatch_on: list[float] = Field(min_length=len(STATISTICS), max_length=len(STATISTICS))
    mismatch_off: list[float] = Field(min_length=len(STATISTICS), max_length=len(STATISTICS))


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    model: Model
    tuning: Tuning
    networks: dict[str, bytes]  # those that the detector runs
    sha256: str  # of the manifest, which holds the hashes of the rest

    def generator(self) -> bytes:
        """Only the emulator and experiments need it, so it may be absent."""
        return _verified(self.folder, self.manifest, GENERATOR)


def _verified(folder: Path, manifest: Manifest, name: str) -> bytes:
    content = read_bytes(folder / name)
    if hashlib.sha256(content).hexdigest() != manifest.sha256.get(name):
        raise BadInput(f"{folder / name}: does not match its hash in {MANIFEST}; copy or train the bundle again")
    return content


def read_bundle(folder: Path) -> Bundle:
    if not (folder / MANIFEST).is_file():
        raise BadInput(f"{folder}: not a bundle, as it has no {MANIFEST}; `stillwell train` makes one")
    manifest = read_json(folder / MANIFEST, Manifest)
    for name in (MODEL, TUNING):
        _verified(folder, manifest, name)
    model, file = read_model(folder / MODEL), read_json(folder / TUNING, TuningFile)
    if len(file.confidence) != len(model.sensors):
        raise BadInput(f"{folder / TUNING}: was measured for another model than {MODEL}")
    fields = {name: np.array(v) if isinstance(v, list) else v for name, v in file}
    tuning = Tuning(rule=manifest.pruning, **fields)  # type: ignore[arg-type]
    digest = hashlib.sha256(read_bytes(folder / MANIFEST)).hexdigest()
    names = {LOCALIZER} | ({DIAGNOSER, PREDICTOR} & manifest.sha256.keys())
    return Bundle(folder, manifest, model, tuning, {name: _verified(folder, manifest, name) for name in names}, digest)


def write_bundle(
    folder: Path, model: Model, tuning: Tuning, networks: dict[str, bytes], seed: int, measured: dict[str, JsonValue]
) -> None:
    fields = {name: np.asarray(getattr(tuning, name)).tolist() for name in TuningFile.model_fields}
    files = {MODEL: model_json(model).encode(), TUNING: TuningFile(**fields).model_dump_json().encode()}
    files |= networks
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest(format=1, seed=seed, pruning=tuning.rule, sha256=hashes, measured=measured)
    for name, content in (files | {MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n"}).items():
        (folder / name).write_bytes(content)
