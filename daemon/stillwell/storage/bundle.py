"""The bundle: a folder of data, never code, that training writes and the daemon reads."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Final, Literal

import numpy as np
from pydantic import BaseModel, Field, JsonValue

from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import BadInput
from stillwell.files.access import Strict, blaming, read_bytes, read_json
from stillwell.storage.calibration_file import calibration_content, parse_calibration
from stillwell.storage.model_file import Matrix, model_json, read_model, shaped
from stillwell.storage.relations_file import learned_model, relations_json

FORMAT: Final = 3  # a learned plant's. Raise it when the localizer's features change
MANIFEST, MODEL, TUNING = "manifest.json", "model.json", "calibration.json"
RELATIONS = "relations.json"  # a learned plant's, in place of MODEL
CALIBRATION = "calibration.npz"  # and in place of TUNING
HISTORY = "history.npz"  # the readings that a plant was learned from, which only its owner may read
LOCALIZER, DIAGNOSER, GENERATOR = "localizer.onnx", "diagnoser.onnx", "generator.onnx"


class Manifest(Strict):
    format: Literal[1, 2, 3]
    seed: int
    pruning: Rule
    sha256: dict[str, str]
    measured: dict[str, JsonValue]  # training's own figures, for people


class TuningFile(Strict):
    confidence: list[Annotated[float, Field(ge=0, le=1)]]
    caution: Matrix
    patience: Matrix


class FirstTuningFile(BaseModel):
    """What still holds of format 1's. The rest was measured for networks that are no longer run."""

    model_error: float  # 0 if the matrices were fitted to history


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    model: Model
    tuning: Tuning | Calibration | None  # None for a learned plant at format 2, whose history must give it
    networks: dict[str, bytes]  # the bundle's own; the package has any that are missing
    sha256: str  # of the manifest, which holds the hashes of the rest

    def file(self, name: str) -> bytes | None:
        """One that the detector does not need."""
        return _verified(self.folder, self.manifest, name) if name in self.manifest.sha256 else None

    def generator(self) -> bytes:
        """Only the emulator and experiments need it, so it may be absent."""
        if not (network := self.file(GENERATOR)):
            raise BadInput(f"{self.folder}: has no attack generator; `stillwell train --history` adds one")
        return network


def _verified(folder: Path, manifest: Manifest, name: str) -> bytes:
    content = read_bytes(folder / name)
    if hashlib.sha256(content).hexdigest() != manifest.sha256.get(name):
        raise BadInput(f"{folder / name}: does not match its hash in {MANIFEST}; copy or make the bundle again")
    return content


def read_bundle(folder: Path) -> Bundle:
    if not (folder / MANIFEST).is_file():
        raise BadInput(f"{folder}: not a bundle, as it has no {MANIFEST}; `stillwell learn` or `train` makes one")
    manifest = read_json(folder / MANIFEST, Manifest)
    digest = hashlib.sha256(read_bytes(folder / MANIFEST)).hexdigest()
    read = _learned if RELATIONS in manifest.sha256 else _given
    model, tuning, names = read(folder, manifest)
    networks = {name: _verified(folder, manifest, name) for name in names & manifest.sha256.keys()}
    return Bundle(folder, manifest, model, tuning, networks, digest)


def _given(folder: Path, manifest: Manifest) -> tuple[Model, Tuning, set[str]]:
    """With the networks that still serve."""
    for name in (MODEL, TUNING):
        _verified(folder, manifest, name)
    model = read_model(folder / MODEL)
    if manifest.format == 1:
        model = replace(model, fitted=not read_json(folder / TUNING, FirstTuningFile).model_error)
        return model, replace(Tuning.untuned(model), rule=manifest.pruning), set()
    file, like = read_json(folder / TUNING, TuningFile), Tuning.untuned(model)
    with blaming(folder / TUNING):
        arrays = {name: shaped(name, rows, getattr(like, name).shape, "for this model") for name, rows in file}
    return model, Tuning(manifest.pruning, **arrays), {LOCALIZER, DIAGNOSER}


def _learned(folder: Path, manifest: Manifest) -> tuple[Model, Calibration | None, set[str]]:
    with blaming(folder / RELATIONS):
        model = learned_model(_verified(folder, manifest, RELATIONS))
    if manifest.format == 2:
        return model, None, {DIAGNOSER}
    with blaming(folder / CALIBRATION):
        calibration = parse_calibration(_verified(folder, manifest, CALIBRATION), model, manifest.pruning)
    return model, calibration, {LOCALIZER, DIAGNOSER}


def write_bundle(
    folder: Path, model: Model, tuning: Tuning | Calibration, others: dict[str, bytes], seed: int,
    measured: dict[str, JsonValue],
) -> None:  # fmt: skip
    """A given model's is at format 2, and a learned plant's at 3."""
    if isinstance(model, LearnedModel) and isinstance(tuning, Calibration):
        files = {RELATIONS: relations_json(model).encode(), CALIBRATION: calibration_content(tuning)}
    else:
        assert isinstance(model, LinearModel)
        fields = {name: np.asarray(getattr(tuning, name)).tolist() for name in TuningFile.model_fields}
        files = {MODEL: model_json(model).encode(), TUNING: TuningFile(**fields).model_dump_json().encode()}
    files |= others
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest(
        format=FORMAT if RELATIONS in files else 2, seed=seed, pruning=tuning.rule, sha256=hashes, measured=measured
    )
    for name, content in (files | {MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n"}).items():
        (folder / name).touch(0o600 if name == HISTORY else 0o666)
        (folder / name).write_bytes(content)
