"""Runs the detector over recorded files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stillwell.config.policy import read_advisor
from stillwell.core.detector import Detector
from stillwell.core.pruning import Rule
from stillwell.core.values import Verdict
from stillwell.errors import BadInput, printable
from stillwell.exports.containers import stem
from stillwell.exports.grid import History, read_history
from stillwell.exports.options import Options
from stillwell.files.access import fold, staging
from stillwell.files.own import FileKind, check_free
from stillwell.reports.replay import write_replay_report
from stillwell.reports.stretches import Stretches
from stillwell.storage.bundle import Bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.recording import read_recording
from stillwell.storage.replay_result import write_result


def judge(detector: Detector, history: History) -> Iterator[Verdict]:
    """From a fresh start."""
    detector.restart()
    yield from detector.run(history.times, history.values, detector.model.rounding_variance(history.resolution))


def _check_targets(paths: Sequence[Path], out: Path, report: bool) -> None:
    stems: dict[str, Path] = {}
    for path in paths:
        if (other := stems.setdefault(stem(path), path)) is not path:
            raise BadInput(f"{path}: its result would overwrite that of {other}; rename one of them")
        check_free(out / f"{stem(path)}.csv", FileKind.RESULT, inputs=paths)
        if report:
            check_free(out / f"{stem(path)}.html", FileKind.PAGE)


def _resume(bundle: Bundle, rule: Rule | None, path: Path) -> tuple[Detector, Iterator[Verdict]]:
    """An exported incident goes on from the memory that the daemon had, and so gives the same verdicts."""
    recording = read_recording(path)
    if recording.bundle_sha256 != bundle.sha256:
        raise BadInput(f"{path}: was recorded with another bundle; replay that one, or the incident's readings.csv")
    detector = load_detector(bundle, rule or recording.rule)
    if isinstance(recording.memory, tuple):
        detector.restart(recording.memory)
    else:
        detector.resume(recording.memory)
    return detector, map(detector.step, recording.samples)


@contextmanager
def _blaming_memory(path: Path) -> Iterator[None]:
    """A recording holds a detector's whole memory, and a change to any part of that can fail any later step."""
    try:
        yield
    except (BadInput, OSError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {printable(error, 80)}"
        raise BadInput(f"{path}: is damaged ({cause}); export it again, or replay its readings.csv") from error


def replay(
    bundle: Bundle,
    rule: Rule | None,
    paths: Sequence[Path],
    out: Path,
    options: Options,
    report: bool,
    policy: Path | None,
    say: Callable[[str], None],
) -> None:
    """Write a result for every file, or for none."""
    model, fresh = bundle.model, load_detector(bundle, rule)
    _check_targets(paths, out, report)

    def write(path: Path, detector: Detector, verdicts: Iterator[Verdict], notes: list[str]) -> None:
        stretches, advisor = Stretches(detector, traced=report), read_advisor(policy, bundle) if policy else None
        write_result(scratch / f"{stem(path)}.csv", model, map(stretches.watch, verdicts), advisor)
        say(f"{path}: {stretches.qualities.total()} samples, {stretches.summary}")
        if report:
            write_replay_report(scratch / f"{stem(path)}.html", path.name, stretches, notes)

    with staging(out) as scratch:
        for path in paths:
            if path.suffix.lower() == ".json":
                with _blaming_memory(path):
                    write(path, *_resume(bundle, rule, path), [])
                continue
            history = read_history([path], options, model.tags, model.period_s).with_rates(model.totalizers)
            notes = [*history.understood, *history.notes]
            notes += [
                f"{tag} is in {unit}, but the bundle has it in {model.units[tag]}."
                for tag, unit in history.units.items()
                if fold(unit) != fold(model.units.get(tag, unit))
            ]
            for note in notes:
                say(note)
            write(path, fresh, judge(fresh, history), notes)
