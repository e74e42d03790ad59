"""The bundle: a folder of data, never code, that training writes and the daemon reads."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, JsonValue

from stillwell.core.model import Model
from stillwell.core.pruning import Rule
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import BadInput
from stillwell.files.access import Strict, blaming, read_bytes, read_json
from stillwell.storage.model_file import Matrix, model_json, read_model, shaped
from stillwell.storage.relations_file import RelationsFile, learned_model, relations_json

MANIFEST, MODEL, TUNING = "manifest.json", "model.json", "calibration.json"
RELATIONS = "relations.json"  # a learned plant's, in place of MODEL
LOCALIZER, DIAGNOSER, GENERATOR = "localizer.onnx", "diagnoser.onnx", "generator.onnx"


class Manifest(Strict):
    format: Literal[1, 2]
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
    tuning: Tuning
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
    digest, learned = hashlib.sha256(read_bytes(folder / MANIFEST)).hexdigest(), RELATIONS in manifest.sha256
    for name in (RELATIONS if learned else MODEL, TUNING):
        _verified(folder, manifest, name)
    if manifest.format == 1:
        fitted = replace(read_model(folder / MODEL), fitted=not read_json(folder / TUNING, FirstTuningFile).model_error)
        return Bundle(folder, manifest, fitted, replace(Tuning.untuned(fitted), rule=manifest.pruning), {}, digest)
    with blaming(folder / RELATIONS):
        model = learned_model(read_json(folder / RELATIONS, RelationsFile)) if learned else read_model(folder / MODEL)
    file, like = read_json(folder / TUNING, TuningFile), Tuning.untuned(model)
    with blaming(folder / TUNING):
        arrays = {name: shaped(name, rows, getattr(like, name).shape, "for this model") for name, rows in file}
    networks = {name: _verified(folder, manifest, name) for name in {LOCALIZER, DIAGNOSER} & manifest.sha256.keys()}
    return Bundle(folder, manifest, model, Tuning(manifest.pruning, **arrays), networks, digest)


def write_bundle(
    folder: Path, model: Model, tuning: Tuning, others: dict[str, bytes], seed: int, measured: dict[str, JsonValue]
) -> None:
    fields = {name: np.asarray(getattr(tuning, name)).tolist() for name in TuningFile.model_fields}
    files = {TUNING: TuningFile(**fields).model_dump_json().encode()} | others
    if isinstance(model, LearnedModel):
        files[RELATIONS] = relations_json(model).encode()
    else:
        assert isinstance(model, LinearModel)
        files[MODEL] = model_json(model).encode()
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest(format=2, seed=seed, pruning=tuning.rule, sha256=hashes, measured=measured)
    for name, content in (files | {MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n"}).items():
        (folder / name).write_bytes(content)
