"""The four attackers against each side of the detector. Every score comes from the real detector."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from rich.progress import Progress

from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Model
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.calibration import Calibration
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.reports.page import Row, Section
from stillwell.storage.bundle import LOCALIZER, Bundle
from stillwell.storage.detectors import make_detector, shipped_networks
from stillwell.storage.networks import as_function
from stillwell.units import DAY_S
from stillwell_sim.attacks.kinds import Indices
from stillwell_training.experiments.attackers import Arsenal, Attacker, Passive
from stillwell_training.experiments.running import Runs
from stillwell_training.fit.plans import Plan
from stillwell_training.lessons.physics import linear_twin
from stillwell_training.lessons.sources import Run, Source
from stillwell_training.lessons.trials import verdicts
from stillwell_training.networks.export import prepare_torch
from stillwell_training.networks.pipeline import Trainer

LEARNED, PHYSICAL, BOTH, HARDENED = SIDES = "learned side", "physical side", "both", "both, adversarially trained"
COUNTS = (2, 4, 10, 20)
HARMS = (0.25, 0.6, 1.5, 4, 10, 25)  # standard deviations of the critical outputs' usual error
SEARCH, SEARCH_RANGE, SEARCH_STEPS = "search", (0.25, 400.0), 7  # a bisection for the largest lie with no alarm
DECISIVE = 8.0  # standard deviations of evidence
Defence = tuple[Tuning | Calibration, dict[str, bytes]]


@dataclass(frozen=True)
class Outcome:
    attacker: Attacker | None  # None is a clean run
    side: str
    count: int
    harm: float  # that the lie would do with no protection
    evidence: float
    alarm: bool
    error: float  # that it did, unalarmed


def timing(model: Model) -> tuple[int, int]:
    """The onset and the length of each run, in samples."""
    onset = model.samples(2 * DAY_S, 48, 150)
    return onset, onset + model.samples(3 * DAY_S, 72, 400)


def defenders(model: Model, tuning: Tuning | Calibration, networks: dict[str, bytes]) -> dict[str, Detector]:
    both = make_detector(model, tuning, networks)
    if isinstance(model, LearnedModel) and isinstance(tuning, Calibration):
        uninsured = replace(model, switches=(), bands=()), replace(tuning, tolerance=np.inf + tuning.tolerance)
        physical = make_detector(model, replace(tuning, threshold=np.inf), networks)
        return {LEARNED: make_detector(*uninsured, networks), PHYSICAL: physical, BOTH: both}
    assert isinstance(model, LinearModel) and isinstance(tuning, Tuning)
    learned = Passive(model, tuning, as_function((shipped_networks() | networks)[LOCALIZER]))
    return {LEARNED: learned, PHYSICAL: GivenDetector(model, tuning), BOTH: both}


def _watch(detector: Detector, run: Run, onset: int) -> tuple[bool, Floats]:
    """Whether it alarms from the onset on, and its critical outputs until it does."""
    outputs, critical = list[Floats](), linear_twin(detector.model).critical
    for t, verdict in enumerate(verdicts(detector, run)):
        if t >= onset:
            if verdict.attack_alarm:
                return True, np.array(outputs)
            outputs.append(critical @ verdict.estimate)
    return False, np.array(outputs)


def usual_error(model: LinearModel) -> float:
    return float(np.sqrt(np.trace(model.critical @ model.steady.after @ model.critical.T)))


def choose_sensors(model: Model, count: int, crowded: bool, rng: np.random.Generator) -> Indices:
    """At random, or crowded onto the critical states that the fewest sensors see."""
    seeing = model.sees
    rank = np.where(linear_twin(model).critical_states, seeing.sum(axis=0) + rng.random(len(model.states)), np.inf)
    return np.sort(
        np.argsort(crowded * np.where(seeing, rank, np.inf).min(axis=1).clip(max=1e6) * 100 + rng.random(len(seeing)))[
            :count
        ]
    )


def _error(outputs: Floats, clean: Floats) -> float:
    shared = min(len(outputs), len(clean))
    return float(np.nanmax(np.linalg.norm(outputs[:shared] - clean[:shared], axis=1))) if shared else 0


def _duel(model: Model, source: Source, defence: Defence, hardened: bool, case: tuple[int, int, int]) -> list[Outcome]:
    """One run and one set of sensors, with every attacker at every size."""
    prepare_torch(0)
    (count, trial, seed), (onset, length), (_, networks) = case, timing(model), defence
    rng, usual = np.random.default_rng(case), usual_error(linear_twin(model))
    run, sensors = source.run(length, rng), choose_sensors(model, count, bool(trial % 2), rng)
    sides = {HARDENED: make_detector(model, *defence)} if hardened else defenders(model, *defence)
    # A learned plant's attackers are masked against the package's network on its linear twin, and not against its own.
    arsenal = Arsenal(model, networks if isinstance(model, LinearModel) else {}, onset, len(run.values))
    effects, clean = arsenal.effects(sensors), {side: _watch(each, run, onset) for side, each in sides.items()}

    def attempt(attacker: Attacker, z: Floats, harm: float, side: str) -> Outcome:
        alarm, outputs = _watch(sides[side], arsenal.apply(effects, z, run), onset)
        evidence = float(np.sqrt(z @ effects.evidence @ z))
        return Outcome(attacker, side, count, harm, evidence, alarm, _error(outputs, clean[side][1]))

    found = [Outcome(None, side, count, 0, 0, alarm, 0) for side, (alarm, _) in clean.items()]
    for attacker, (number, multiple) in product(Attacker, enumerate(HARMS)):
        z = arsenal.plan(attacker, effects, multiple * usual, run, np.random.default_rng([seed, trial, count, number]))
        found += [attempt(attacker, z, multiple * usual, side) for side in sides]
    low, high = SEARCH_RANGE
    for _ in range(0 if hardened else SEARCH_STEPS):
        size = (low * high) ** 0.5
        z = arsenal.plan(Attacker.MASKED_MODEL_AWARE, effects, size * usual, run, rng)
        found.append(replace(attempt(Attacker.MASKED_MODEL_AWARE, z, size * usual, BOTH), side=SEARCH))
        low, high = (low, size) if found[-1].alarm else (size, high)
    return found


def recall_and_f1(attacked: Sequence[bool], clean: Sequence[bool]) -> tuple[float, float] | tuple[None, None]:
    """F1 is for as many clean runs as attacked ones."""
    if not attacked:
        return None, None
    recall, false = float(np.mean(attacked)), float(np.mean(clean))
    return recall, 2 * recall / (1 + recall + false)


def _having(outcomes: Iterable[Outcome], **wanted: object) -> list[Outcome]:
    return [each for each in outcomes if all(getattr(each, key) == value for key, value in wanted.items())]


def _sides(outcomes: list[Outcome]) -> list[str]:
    return [side for side in SIDES if _having(outcomes, side=side)]


def _scores(outcomes: list[Outcome]) -> Section:
    rows: list[Row] = []
    for attacker, side in product(Attacker, _sides(outcomes)):
        runs, clean = (
            _having(outcomes, attacker=attacker, side=side),
            [o.alarm for o in _having(outcomes, attacker=None, side=side)],
        )
        visible = [each.alarm for each in runs if each.evidence > DECISIVE]
        scores = *recall_and_f1([each.alarm for each in runs], clean), len(visible), *recall_and_f1(visible, clean)
        rows.append((attacker.value, side, *scores, max((each.error for each in runs if not each.alarm), default=0.0)))
    clean = [each.alarm for each in _having(outcomes, attacker=None, side=BOTH)]
    text = (
        f"Each row has {len(runs)} attacked runs. Of {len(clean)} clean runs, {sum(clean)} raised an alarm. A run is "
        f"visible if a likelihood-ratio test that knew the lie would have over {DECISIVE:g} standard deviations of "
        "evidence. Errors are in the critical outputs' units. The learned side is the localizer alone. The physical "
        "side is a given model's likelihood ratios, or a learned plant's tight relations and rules."
    )
    header = (
        "Attacker",
        "Defence",
        "Recall",
        "F1",
        "Visible runs",
        "Their recall",
        "Their F1",
        "Worst error with no alarm",
    )
    return Section("Each attacker against each defence", [text], header, rows)


def _strongest(outcomes: list[Outcome]) -> Section:
    runs = _having(outcomes, attacker=Attacker.MASKED_MODEL_AWARE)
    shipped = _having(runs, side=BOTH)
    harms = sorted({each.harm for each in shipped})
    rows: list[Row] = []
    for low, high in ((0, 5), (5, DECISIVE), (DECISIVE, 12), (12, 20), (20, np.inf)):
        alarms = [each.alarm for each in shipped if low < each.evidence <= high]
        rows.append((f"{low:g} to {high:g}" if high < np.inf else f"over {low:g}", len(alarms), sum(alarms)))
    section = Section("The masked model-aware attacker", (), ("Evidence (sd)", "Runs", "Alarmed"), rows)
    with section.plot() as (plot,):
        for side, width in zip(_sides(outcomes), (2, 7, 4, 1.5), strict=False):  # they often coincide
            recalls = [np.mean([each.alarm for each in _having(runs, side=side, harm=harm)]) for harm in harms]
            plot.plot(harms, recalls, linewidth=width, label=side, zorder=10 - width)
        visible = [np.mean([each.evidence > DECISIVE for each in _having(shipped, harm=harm)]) for harm in harms]
        plot.plot(harms, visible, "k--", zorder=10, label=f"a test that knew the lie has over {DECISIVE:g} sd")
        plot.set(xscale="log", xlabel="error that the lie would cause with no protection", ylabel="recall")
        plot.set_xticks(harms, [f"{harm:.2g}" for harm in harms])
        plot.minorticks_off()
        plot.legend()
    return section


def _worst(outcomes: list[Outcome]) -> Section:
    rows: list[Row] = []
    for count in sorted({each.count for each in outcomes}):
        runs = [each for each in _having(outcomes, count=count) if each.side in (BOTH, SEARCH)]
        unseen = max((each.error for each in runs if not each.alarm), default=0.0)
        rows.append((count, unseen, max(each.error for each in runs)))
    text = (
        "The largest that these attackers reached against the bundle as it is. The strongest also searched for the "
        "largest lie that raises no alarm. A more patient one could do worse."
    )
    return Section(
        "The worst unalarmed error", [text], ("Attacked sensors", "With no alarm at all", "Before any alarm"), rows
    )


def challenge(bundle: Bundle, runs: Runs, pool: Executor, progress: Progress) -> list[Section]:
    """Only a given model's localizer has adversarial training."""
    model, tuning = bundle.model, bundle.tuning
    assert tuning
    defences = {False: (tuning, bundle.networks)}
    if isinstance(model, LinearModel) and isinstance(tuning, Tuning):
        plan = Plan(model, tuning, runs.learning, runs.held_out, runs.seed, runs.effort / 2)
        defences[True] = tuning, Trainer(plan, pool, progress).hardened(bundle.networks)
    counts = [count for count in COUNTS if count < len(model.sensors)] or [1]
    cases = list(product(counts, range(max(round(4 * runs.effort), 1)), [runs.seed]))
    duels = [
        pool.submit(_duel, model, runs.held_out, defence, hardened, case)
        for hardened, defence in defences.items()
        for case in cases
    ]
    outcomes = [each for duel in progress.track(duels, description="Attacking") for each in duel.result()]
    return [_scores(outcomes), _strongest(outcomes), _worst(outcomes)]
