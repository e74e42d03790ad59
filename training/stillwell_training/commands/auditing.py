"""What `stillwell audit` and `stillwell health` do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from stillwell.config.site import Site
from stillwell.config.tag_list import read_meanings
from stillwell.core.model import Mask
from stillwell.errors import BadInput
from stillwell.exports.containers import stem
from stillwell.exports.grid import History, read_history
from stillwell.exports.options import Options
from stillwell.files.access import blaming, staging
from stillwell.files.own import FileKind, as_file, check_free
from stillwell.storage.archived import last_time, read_past
from stillwell.storage.bundle import Bundle
from stillwell.storage.chunks import MAINTAINED
from stillwell.storage.logbook import Period
from stillwell.units import WEEK_S
from stillwell.wire.messages import duration, minute
from stillwell_training.audit import by_bundle, by_itself
from stillwell_training.audit.instruments import gist, ranked
from stillwell_training.audit.judging import judge
from stillwell_training.audit.report import write_report
from stillwell_training.audit.tables import write_cleaned, write_faults, write_instruments
from stillwell_training.audit.values import Audit, Evidence, Flag
from stillwell_training.workers import progress_bars, workers

CLEANED, FLAGS, FAULTS, REPORT = "cleaned.csv", "flags.csv", "faults.csv", "report.html"
WORKERS = 2  # one for each way. Each may take a gigabyte
USUAL_S = 4 * WEEK_S  # that `health` looks at


def _task(progress: Progress, words: str, steps: int) -> Callable[[], None]:
    return partial(progress.advance, progress.add_task(words, total=steps))


def _span(audit: Audit) -> str:
    start, end = (minute(audit.times[row]) for row in (0, -1))
    return f"{duration(len(audit.times) * audit.evidence.period_s)} of readings, from {start} to {end}."


def _logged(evidence: Evidence) -> Mask:
    """Where a reading is due: not while the whole log has a gap, nor for a tag that is only noted now and then."""
    read = ~np.isnan(evidence.values)
    is_steady = (read[1:] & read[:-1]).sum(axis=0) > read.sum(axis=0) / 2
    return np.asarray(read.any(axis=1, keepdims=True) & (is_steady | ~np.isnan(evidence.spans)))


def _counts(audit: Audit) -> str:
    replaced, removed, doubtful = (
        np.count_nonzero(audit.flags == flag) for flag in (Flag.REPLACED, Flag.REMOVED, Flag.DOUBTFUL)
    )
    read = np.count_nonzero(~np.isnan(audit.evidence.values))
    return (
        f"Faults: {len(audit.faults):,}. Readings: {read:,}, with {replaced:,} replaced, {removed:,} removed "
        f"and {doubtful:,} doubtful."
    )


def _by_bundle(bundle: Bundle, history: History, progress: Progress) -> tuple[Evidence, tuple[str, ...]]:
    """With the tags that were given as running totals."""
    rates = replace(history, values=history.values.copy()).with_rates(bundle.model.totalizers)
    places = np.arange(len(history.times), dtype=float)
    evidence = by_bundle.evidence_of(bundle, rates.values, places, rates.resolution, partial(_task, progress))
    return evidence, rates.totalizers[len(history.totalizers) :]


def write_audit(
    paths: Sequence[Path], out: Path, options: Options, tags: Path | None, bundle: Bundle | None,
    period_s: float | None, fill: bool,
) -> list[str]:  # fmt: skip
    """Gives what to tell the user."""
    inputs = [*paths, *([tags] if tags else [])]
    check_free(out / CLEANED, FileKind.READINGS, (out / FLAGS, FileKind.FLAGS), inputs)
    check_free(out / FAULTS, FileKind.FAULTS, inputs=inputs)
    check_free(out / REPORT, FileKind.PAGE, inputs=inputs)
    meanings = read_meanings(tags) if tags else {}
    with staging(out) as scratch, workers(WORKERS) as pool, progress_bars() as progress, threadpool_limits(1):
        advance = _task(progress, "Reading", 1)
        wanted = (bundle.model.tags, bundle.model.period_s) if bundle else (None, period_s)
        history = read_history(paths, options, *wanted)
        advance()
        with blaming(", ".join(map(str, paths[:3]))):
            if bundle:
                (evidence, totals), notes = _by_bundle(bundle, history, progress), [*history.understood, *history.notes]
            else:
                evidence, totals, notes = by_itself.evidence_of(history, meanings, pool.map, partial(_task, progress))
        advance = _task(progress, "Telling the faults apart, and writing", 3)
        audit = judge(evidence, history.times, fill)
        advance()
        write_cleaned(scratch / CLEANED, scratch / FLAGS, history, audit, totals)
        write_faults(scratch / FAULTS, audit)
        advance()
        instruments = ranked(audit, _logged(evidence))
        first = [_span(audit), _counts(audit), *gist(instruments)]
        write_report(scratch / REPORT, f"The instruments of {stem(paths[0])}", audit, instruments, first, notes)
        advance()
    return [*notes, "", *first, f"The report is {out / REPORT}, beside {CLEANED}, {FLAGS} and {FAULTS}"]


def write_health(site: Site, bundle: Bundle, period: Period, out: Path) -> list[str]:
    """Writes the page `out`, and a CSV beside it. Gives what to tell the user."""
    model, table = bundle.model, as_file(out).with_suffix(".csv")
    if out == table:
        raise BadInput(f"{out}: give --out the page's name, such as health.html; the CSV is written beside it")
    check_free(out, FileKind.PAGE, (table, FileKind.HEALTH))
    if period.start == -np.inf:
        period = period._replace(start=last_time(site.state_dir, period) - USUAL_S / site.speed)
    past = read_past(site.state_dir, period, model.tags)
    watched = (past.flags & MAINTAINED == 0) & ~np.isin(model.tags, site.out_of_service)
    values, places = np.where(watched, past.readings, np.nan), np.cumsum(np.maximum(past.steps.round(), 1))
    with progress_bars() as progress:
        evidence = by_bundle.evidence_of(bundle, values, places, past.resolution, partial(_task, progress))
        audit = judge(evidence, past.course)
    instruments = ranked(audit, watched)
    first = [_span(audit), *past.skipped, *gist(instruments)]
    with staging(out.parent) as scratch:
        write_report(scratch / out.name, f"The instruments of {site.name}", audit, instruments, first, [])
        write_instruments(scratch / table.name, instruments)
    return [*first, f"The page is {out}, and its table is {table}"]
