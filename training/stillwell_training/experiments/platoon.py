"""The platoon under each attacker, with each way of choosing between CACC and ACC."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from rich.progress import Progress

from stillwell.core.advice import Advice, Advisor, Policy
from stillwell.core.detector import Detector
from stillwell.core.model import Floats
from stillwell.core.values import Sample
from stillwell.files.access import read_toml
from stillwell.reports.page import Row, Section
from stillwell.storage.bundle import Bundle, read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.platoon import FOLLOWERS, PERIOD_S, Platoon
from stillwell_training.commands.game import Costs, Rates, solve
from stillwell_training.experiments.adversary import defenders, recall_and_f1
from stillwell_training.experiments.attackers import Arsenal, Attacker
from stillwell_training.lessons.sources import Run
from stillwell_training.lessons.trials import verdicts
from stillwell_training.networks.export import prepare_torch

ONSET, LENGTH = 200, 1000
NONE, ALWAYS, ANY_ALARM, GAME = DEFENCES = "no defence", "always ACC", "ACC on any alarm", "the game's policy"
NOBODY, GREEDY, RATIONAL = "no attack", "greedy", "rational"
ATTACKERS = (NOBODY, GREEDY, RATIONAL, *(attacker.value for attacker in Attacker))
RUNS = {NOBODY: 30, GREEDY: 100, RATIONAL: 30}  # and for each of the four:
OTHER_RUNS = 25


@dataclass(frozen=True)
class Drive:
    gaps: Floats  # (samples, followers); it ends at a collision
    fallback: float  # share of the time
    values: Floats

    @property
    def collided(self) -> bool:
        return bool(self.gaps.min() <= 0)


def drive(
    seed: list[int], lie: Floats, detector: Detector | None = None, policy: Policy | None = None, always: bool = False
) -> Drive:
    plant, gaps, rows, fallen = Platoon(np.random.default_rng(seed)), [], [], 0
    advisor, plant.fallback = Advisor(policy, PERIOD_S) if policy else None, always
    if detector:
        detector.restart()
    for t in range(LENGTH):
        u = plant.control()
        rows.append(np.append(plant.read(u) + lie[t], u))
        gaps.append(plant.state(u)[: len(FOLLOWERS)])
        if gaps[-1].min() <= 0:
            break
        plant.hear(rows[-1])
        if detector and advisor:
            plant.fallback = advisor.step(detector.step(Sample.of(t * PERIOD_S, rows[-1]))) is Advice.FALLBACK
        fallen += plant.fallback
        plant.advance(u)
    return Drive(np.array(gaps), fallen / len(gaps), np.array(rows))


def _lie(bundle: Bundle, attacker: str, chance: float, seed: list[int]) -> Floats:
    """Every attacker holds the V2V messages that one follower hears, and wants it to close in."""
    model, rng = bundle.model, np.random.default_rng([*seed, 1])
    lie, victim = np.zeros((LENGTH, len(model.sensors))), rng.choice(FOLLOWERS)
    heard = [
        i for i, name in enumerate(model.sensors) if name.startswith((f"heard_speed{victim}", f"heard_accel{victim}"))
    ]
    if attacker == GREEDY or (attacker == RATIONAL and rng.random() < chance):
        frog = np.minimum(np.arange(1, LENGTH - ONSET + 1) / rng.uniform(0.3, 1) / (LENGTH - ONSET), 1)
        lie[ONSET:, rng.choice(heard)] = rng.uniform(3, 8) * frog
    elif attacker not in (NOBODY, RATIONAL):
        arsenal = Arsenal(model, bundle.networks, ONSET, LENGTH)
        clean = Run(drive(seed, lie).values, np.zeros(len(model.tags)))
        effects = arsenal.effects(np.array(heard), steering=_steering(victim, heard))
        lie[ONSET:, heard] = effects.lie(arsenal.plan(Attacker(attacker), effects, rng.uniform(4, 14), clean, rng))
    return lie


def _steering(victim: int, heard: list[int]) -> Floats:
    """Metres by which CACC settles closer, for each unit of each lie."""
    plant = Platoon(np.random.default_rng(0))
    model = plant.model

    def command(sensor: int) -> float:
        plant.hear(model.C @ model.setpoint + np.eye(len(model.sensors))[sensor])
        return float(plant.control()[victim])

    return np.array([command(i) / command(model.sensors.index(f"radar_gap{victim}")) for i in heard])


def _encounter(
    policy: Policy, chance: float, seed: int, case: tuple[str, int]
) -> tuple[bool, dict[str, Drive], dict[str, bool]]:
    """Whether there was an attack, the drive under each defence, and which sides of the detector saw it undefended."""
    prepare_torch(0)
    bundle, (attacker, number) = read_bundle(BUNDLES / "platoon"), case
    key, detector = [seed, ATTACKERS.index(attacker), number], load_detector(bundle)
    lie = _lie(bundle, attacker, chance, key)
    drives = {
        NONE: drive(key, lie),
        ALWAYS: drive(key, lie, always=True),
        ANY_ALARM: drive(key, lie, detector, Policy(Advice.FALLBACK, Advice.PRIMARY, 0)),
        GAME: drive(key, lie, detector, policy),
    }
    run = Run(drives[NONE].values, np.zeros(len(bundle.model.tags)))
    assert bundle.tuning
    sides = defenders(bundle.model, bundle.tuning, bundle.networks) if attacker not in (GREEDY, RATIONAL) else {}
    return (
        bool(lie.any()),
        drives,
        {side: any(v.attack_alarm for v in verdicts(each, run)) for side, each in sides.items()},
    )


def _outcomes(costs: Costs, attacker: str, defence: str, runs: list[tuple[bool, Drive]]) -> Row:
    attacks, collisions, fallback = np.mean(
        [(attacked, run.collided, run.fallback) for attacked, run in runs], axis=0
    ).tolist()
    closest = max(min(float(run.gaps.min()) for _, run in runs), 0.0)
    return (
        attacker, defence, len(runs), round(collisions * len(runs)), closest,
        f"{fallback:.2%}", -costs.defender.damage * collisions - costs.defender.fallback * fallback + 0,
        costs.attacker.gain * collisions - costs.attacker.effort * attacks,
    )  # fmt: skip


def contest(seed: int, effort: float, pool: Executor, progress: Progress) -> list[Section]:
    bundle, costs = read_bundle(BUNDLES / "platoon"), read_toml(BUNDLES / "platoon-costs.toml", Costs)
    solved = solve(costs, Rates.of(bundle), bundle.sha256)
    chance = solved.reasons["chance_of_attack"]
    cases = [(a, k) for a in ATTACKERS for k in range(max(round(RUNS.get(a, OTHER_RUNS) * effort), 1))]
    results = pool.map(partial(_encounter, solved.policy, chance, seed), cases)
    found: dict[str, list[tuple[bool, dict[str, Drive], dict[str, bool]]]] = {attacker: [] for attacker in ATTACKERS}
    for (attacker, _), result in zip(cases, progress.track(results, len(cases), description="Driving"), strict=True):
        found[attacker].append(result)

    text = (
        f"Runs of {LENGTH * PERIOD_S:g} s, attacked from {ONSET * PERIOD_S:g} s through the messages that one "
        "follower hears. The greedy attacker always tries a boiling frog, and the rational one with the "
        f"equilibrium's chance of {chance:.2g}. The game's policy is {solved.on_report} after a report and "
        f"{solved.on_silence} after silence, with a dwell of {solved.dwell_s:g} s."
    )
    header = (
        "Attacker",
        "Defence",
        "Runs",
        "Collisions",
        "Smallest gap (m)",
        "In fallback",
        "Defender's utility",
        "Attacker's utility",
    )
    rows = [
        _outcomes(costs, a, d, [(attacked, drives[d]) for attacked, drives, _ in found[a]])
        for a, d in product(ATTACKERS, DEFENCES)
    ]
    with (gaps := Section("The smallest gap, in the first run of each attacker")).plot(
        2, 2, height=5.5, sharex=True
    ) as plots:
        for plot, attacker in zip(
            plots, (NOBODY, GREEDY, Attacker.PLAIN.value, Attacker.MASKED_MODEL_AWARE.value), strict=True
        ):
            for (defence, run), style in zip(found[attacker][0][1].items(), ("-", "-", "-", "--"), strict=True):
                plot.plot(np.arange(len(run.gaps)) * PERIOD_S, run.gaps.min(axis=1), style, label=defence)
            plot.set(title=attacker, xlabel="s", ylabel="m", ylim=(0, None))
        plots[0].figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    sides = list(found[NOBODY][0][2])
    scores: list[Row] = [
        (
            side,
            *(
                x
                for a in Attacker
                for x in recall_and_f1(*([seen[side] for *_, seen in found[b]] for b in (a.value, NOBODY)))
            ),
        )
        for side in sides
    ]
    names = [f"{attacker.value}: {figure}" for attacker in Attacker for figure in ("recall", "F1")]
    detection = Section(
        "Detection, as in the talk's Table 2",
        ["An alarm counts only if it comes before any collision."],
        ("Defence", *names),
        scores,
    )
    return [Section("Collisions, fallback and utilities", [text], header, rows), gaps, detection]
