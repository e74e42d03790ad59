"""Prometheus metrics. Each scrape shows one sample, and an unknown value is left out, not held."""

import math
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stillwell.core.advice import Advice
from stillwell.core.values import ACCUSING, AlarmKind, Status, Verdict, misshown_in
from stillwell.outputs.board import Board

# Each is there from the start, or a rate would miss the first one.
CAUSES = (
    "bad_reply", "estimate", "late", "malformed", "no_answer", "out_of_sequence", "out_of_time", "overflow",
    "oversized", "retained",
)  # fmt: skip


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stillwell_{name}", text, value if math.isfinite(value) else None)


def counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"stillwell_{name}", text, value)


def gauges(name: str, text: str, label: str, keys: Iterable[str], values: Iterable[float]) -> Metric:
    family = GaugeMetricFamily(f"stillwell_{name}", text, labels=[label])
    for key, value in zip(keys, values, strict=True):
        if math.isfinite(value):
            family.add_metric([key], float(value))
    return family


class BoardCollector(Collector):
    def __init__(self, board: Board) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        board = self._board
        yield gauges("site_info", "The site that this daemon watches.", "name", [board.site.name], [1])
        yield gauges("bundle_info", "The bundle in use.", "sha256", [board.bundle.sha256], [1])
        yield gauge("reload_failed", "1 if the last reload was refused.", board.reload_failed)
        yield gauge("journal_fault", "1 while the journal cannot be written.", bool(board.journal.fault))
        yield gauge("archive_fault", "1 while the archive cannot be written.", bool(board.archive.fault))
        ends = {tag: work.end for tag, work in board.maintenance.items()}
        yield gauge("maintenance_tags", "Tags that are set aside for planned work.", len(ends))
        yield gauges("maintenance_end_timestamp_seconds", "When that ends.", "tag", ends, ends.values())
        yield gauge("healthy", "1 while samples are being completed on time.", board.healthy)
        yield gauge("period_seconds", "The time between samples.", board.model.period_s)
        yield counter("samples", "Samples judged.", board.samples)
        yield counter("incomplete_samples", "Samples that lacked a reading.", board.incomplete)
        yield counter("step_seconds", "Time spent in the detector.", board.step_seconds)
        lost = dict.fromkeys(CAUSES, 0) | (board.dropped + board.source.dropped())
        lost |= {"event": board.journal.lost, "archive": board.archive.lost, "refused": board.refused}
        dropped = CounterMetricFamily("stillwell_dropped", "Data left out, by cause.", labels=["cause"])
        for cause, count in sorted(lost.items()):
            dropped.add_metric([cause], count)
        yield dropped
        skews = board.source.skews()
        yield gauges("clock_skew_seconds", "A source's clock less ours.", "topic", skews, skews.values())
        expiries = board.source.expiries()
        yield gauges("certificate_expiry_timestamp_seconds", "Of each for OPC UA.", "file", expiries, expiries.values())
        active, suspects = {alarm.kind for alarm in board.alarms}, set(board.suspects)
        yield gauges("alarm_active", "1 while active.", "alarm", AlarmKind, [k in active for k in AlarmKind])
        names = [*board.model.sensors, *board.model.statuses]
        yield gauges("sensor_suspect", "1 while an alarm names it.", "sensor", names, [n in suspects for n in names])
        copies, misshown = board.site.shown, set(misshown_in(board.alarms))
        yield gauges("display_mismatch", "1 while an alarm names it.", "tag", copies, [n in misshown for n in copies])
        yield self._incidents()
        if advice := board.advice:
            yield gauge("advice_fallback", "1 to fall back, 0 to stay on primary control.", advice is Advice.FALLBACK)
        if verdict := board.live:
            yield from self._verdict(verdict)

    def _incidents(self) -> Metric:
        board, labels = self._board, ["alarm", "incident", "tag", "url"]
        family = GaugeMetricFamily(
            "stillwell_incident_info", "Each active incident, and each tag it accuses.", labels=labels
        )
        for kind, event in board.journal.standing.items():
            url = f"{board.site.publish.url.rstrip('/')}/incident/{event['incident']}" if board.site.publish.url else ""
            accused = [tag["name"] for tag in event["tags"]] if kind in ACCUSING else [""]
            for tag in accused:
                family.add_metric([kind, str(event["incident"]), tag, url], 1)
        return family

    def _verdict(self, verdict: Verdict) -> Iterator[Metric]:
        model, shown = self._board.model, self._board.shown
        yield gauges("display_shown", "What the HMI shows.", "tag", shown, shown.values())
        yield gauges(
            "display_field", "What the field gives.", "tag", shown, map(self._board.readings.__getitem__, shown)
        )
        yield gauge("display_unread_tags", "Tags whose copy in the HMI cannot be read.", len(self._board.unread))
        uncertain = (verdict.sample.status == Status.UNCERTAIN).tolist()
        yield gauge("uncertain_tags", "Tags whose source does not stand by its value.", sum(uncertain))
        yield gauge("last_sample_timestamp_seconds", "The time of the last sample.", verdict.sample.time)
        yield gauge("quality", "0 good, 1 degraded, 2 unavailable.", verdict.quality)
        yield gauge("kept_clean_ratio", "The chance that every kept sensor is honest.", verdict.kept_clean)
        yield gauge("model_fit_ratio", "Mean squared residual over about a day; near 1 is a fit.", verdict.fit)
        for name, text, values in (
            ("estimate", "The protected estimate.", verdict.estimate),
            ("estimate_sd", "Its standard deviation.", verdict.sd),
            ("estimate_quality", "0 good, 1 degraded, 2 unavailable.", verdict.qualities),
            ("unprotected_estimate", "The estimate that trusts every sensor.", verdict.unprotected),
        ):
            yield gauges(name, text, "state", model.states, values.tolist())
        for name, text, each in (
            ("sensor_kept", "1 if the estimate uses it.", verdict.kept.tolist()),
            ("sensor_safe_ratio", "The chance that it is honest.", verdict.safe.tolist()),
            ("sensor_reading", "What it reads.", verdict.sample.values[: len(model.sensors)].tolist()),
            ("sensor_expected", "What the other tags say that it should read.", verdict.expected.tolist()),
            ("sensor_bound", "The largest error that an unnoticed lie could have left.", verdict.bound.tolist()),
            ("sensor_quality", "0 good, 1 degraded, 2 unavailable.", verdict.sensor_qualities.tolist()),
        ):
            yield gauges(name, text, "sensor", model.sensors, each)


def registry_for(board: Board) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(BoardCollector(board))
    ProcessCollector(registry=registry)
    return registry
