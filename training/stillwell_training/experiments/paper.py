"""Reproduces section VII of Zheng, Sayghe and Anubi, with our detector beside their four strategies."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.progress import Progress

from stillwell.core.model import HORIZON, Floats, Mask
from stillwell.core.pruning import RELIABILITY, safe_count_distribution
from stillwell.detectors.given.linear import observed_rank
from stillwell.reports.page import Row, Section
from stillwell.storage.networks import as_function
from stillwell_sim.attacks.kinds import Generator
from stillwell_sim.plants.tanks import tanks_plant
from stillwell_training.experiments.baselines import pruned, raw, train_paper_mlp
from stillwell_training.experiments.paper_loop import MODEL, NOISE_M, UNPROTECTED, Contestants, Trace, run_loop
from stillwell_training.fit.plans import Plan
from stillwell_training.lessons.physics import Discriminator
from stillwell_training.networks.generator import measure_generator, random_supports, train_generator
from stillwell_training.networks.pipeline import GENERATOR_STEPS, Trainer

M, K0 = len(MODEL.sensors), 27
COUNTS = range(2, 21, 2)
LEVEL_TOLERANCE, RESIDUAL_TOLERANCE = 0.01, 0.03  # the paper's two thresholds, which its formulas swap
OURS, OURS_ALONE = "Stillwell", "Stillwell without generated attacks"
DETECTOR_EFFORT, MLP_SEEDS = 0.3, 3
EXAMPLES = {"fig. 5": [2, 6, 8, 11, 12, 15, 16, 24, 25, 33], "fig. 10": [2, 8]}  # the paper's sensors, counted from 1


def observable(kept: Mask) -> bool:
    return observed_rank(MODEL.A, MODEL.C[kept]) == len(MODEL.A)


def precision(kept: Mask, safe: Mask) -> float:
    """Equation 26, as a mean over the cases."""
    return float(np.mean((kept & safe).sum(axis=-1) / np.maximum(kept.sum(axis=-1), 1)))


def mean_and_sd(values: Any) -> str:
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values):.1f}"


class Study:
    def __init__(self, seed: int, effort: float, pool: Executor, progress: Progress) -> None:
        self._rng, self._pool, self._effort = np.random.default_rng([seed, 7]), pool, effort
        plan = replace(Plan.simulated(MODEL), seed=seed, effort=effort * DETECTOR_EFFORT)
        trainers = {
            name: Trainer(replace(plan, use_generator=name == OURS), pool, progress).train()
            for name in (OURS_ALONE, OURS)
        }
        self._ours = {name: (plan.tuning, trainer.networks) for name, trainer in trainers.items()}
        self._physics = Discriminator.of(MODEL)
        # The attacks come from a fully trained generator, and not the one that our detector learned from.
        self._generator = Generator(train_generator(self._physics, GENERATOR_STEPS, self._rng, lambda: None))
        quiet = tanks_plant(self._rng, NOISE_M, swing=0).run(self._scaled(20_000))[1][:, :M]
        self._quiet = np.lib.stride_tricks.sliding_window_view(quiet, HORIZON, axis=0).swapaxes(1, 2)
        self._mlps: dict[str, tuple[bytes, Floats]] = {}

    def _scaled(self, count: int) -> int:
        return max(round(count * self._effort), min(count, 30))

    def _successful(self, supports: Mask) -> Floats:
        attacks = self._generator.windows(supports, self._rng)
        return np.asarray(attacks[self._physics.successful(attacks)])

    def _cases(self, count: int, attack: Callable[[Mask], Floats]) -> tuple[Floats, Mask]:
        attacks = attack(random_supports(self._scaled(count), M, self._rng))
        return raw(MODEL, self._quiet[self._rng.integers(len(self._quiet), size=len(attacks))] + attacks), np.asarray(
            ~attacks.any(axis=1)
        )

    def _random(self, supports: Mask) -> Floats:
        """The paper does not say what its random attacks were. Ours are an offset and noise of up to 3 noise units."""
        offset, noise = (self._rng.standard_normal((len(supports), rows, M)) for rows in (1, HORIZON))
        sizes = self._rng.uniform(0, 3 * NOISE_M, (2, len(supports), 1, 1))
        return np.asarray((sizes[0] * offset + sizes[1] * noise) * supports[:, None])

    def observability(self) -> Section:
        sizes, trials = range(5, M + 1), self._scaled(300)
        shares = [np.mean([observable(self._rng.permutation(M) < size) for _ in range(trials)]) for size in sizes]
        fewest = int(np.count_nonzero(MODEL.C[:, -1]))
        text = (
            f"Of {trials} random sets of {K0} sensors, {shares[K0 - 5]:.1%} observe the plant. The paper takes {K0} "
            f"for a guarantee. It is not one: only {fewest} sensors see the last tank, so certainty needs "
            f"{M - fewest + 1}."
        )
        with (section := Section("Observability against kept sensors (Fig. 4)", [text])).plot(height=2.4) as (plot,):
            plot.plot(sizes, shares, marker=".")
            plot.set(xlabel="sensors kept", ylabel="share observable")
        return section

    def _example(self, figure: str) -> Floats:
        return np.asarray(self._generator.windows(np.isin(np.arange(M) + 1, EXAMPLES[figure])[None], self._rng)[0])

    def generator(self) -> Section:
        physics, contestants = self._physics, Contestants({}, {})
        figures = measure_generator(self._generator, physics, self._scaled(2000), self._rng)
        rows: list[Row] = [(name.replace("_", " "), value) for name, value in figures.items()]
        text = (
            f"alpha is {physics.alpha:.2f} m and epsilon {physics.epsilon * NOISE_M:.2f} m. The table is for unseen "
            "supports of 2 to 20 sensors: the share on which Definition 1 can be met at all; the share of those on "
            "which the generator meets it, in one window and in every window as it slides; and the sine of the angle "
            "between two attacks on one support."
        )
        section = Section("A stealthy attack (Fig. 5)", [text], ("Generator", ""), rows)
        attack = self._example("fig. 5")
        with section.plot(1, 2) as (left, right):
            for label, size in (("no attack", 0), ("attacked", 1)):
                trace = run_loop(UNPROTECTED, contestants, size * attack, 0)
                left.plot(trace.residual, label=label)
                right.plot(trace.level)
            left.set(xlabel="samples from the onset", ylabel="window residual (m)")
            right.set(xlabel="samples from the onset", ylabel="sum of the levels (m)")
            left.legend()
        return section

    def mlps(self) -> list[Section]:
        (x, safe), (known_x, known_safe) = (self._cases(10_000, self._successful) for _ in range(2))
        rows: list[Row] = [
            ("everything is safe", mean_and_sd([precision(np.ones_like(safe), safe)]), "", "", "", "", "")
        ]
        calls = {}
        for name, second, paper in (("MLP1", self._random, "73.87"), ("MLP2", self._successful, "83.31")):
            figures = []
            for seed in self._rng.integers(2**32, size=MLP_SEEDS).tolist():
                halves = self._cases(40_000, self._random), self._cases(40_000, second)
                windows, labels = np.vstack([half[0] for half in halves]), np.vstack([half[1] for half in halves])
                mlp = as_function(network := train_paper_mlp(windows, labels, self._scaled(1200), seed))
                confidence = ((mlp(known_x) >= 0.5) == known_safe).mean(axis=0)
                self._mlps[name], calls[name] = (network, confidence), mlp(x) >= 0.5
                kept, truth = np.array([pruned(chances, confidence) for chances in mlp(x[:1000])]), safe[:1000]
                claim = (kept <= truth).all(axis=1).mean()
                figures.append(
                    (
                        precision(calls[name], safe),
                        precision(kept, truth),
                        claim,
                        np.mean([*map(observable, kept)]),
                        (kept.sum(axis=1) >= K0).mean(),
                    )
                )
            first, *rest = map(mean_and_sd, np.array(figures).T)
            rows.append((name, first, paper, *rest))
        header = "", "Precision", "The paper's", "After pruning", "Claim 37 holds", "Observable", f"At least {K0} kept"
        text = (
            f"Percentages on {len(x)} successful generated attacks, with the sd over {MLP_SEEDS} training seeds. MLP1 "
            "learned from random attacks, and MLP2 from generated ones too. Claim 37 says that every kept sensor is "
            f"safe at least {RELIABILITY:.0%} of the time."
        )
        with (first_section := Section("MLP1 against MLP2 (Fig. 6)", [text], header, rows)).plot(height=2.4) as (plot,):
            for name, called in calls.items():
                plot.hist(
                    (called & safe).sum(axis=1) / called.sum(axis=1).clip(1),
                    np.linspace(0.4, 1, 25),
                    histtype="step",
                    label=name,
                )
            plot.set(xlabel="precision", ylabel="cases")
            plot.legend(loc="upper left")
        return [first_section, self._post_pruning()]

    def _post_pruning(self) -> Section:
        text = f"k is the right side of condition 36, for random sets called safe. The paper needs {K0}."
        section, sizes = Section("Post-pruning observability (Fig. 7)", [text]), range(25, M + 1)
        with section.plot(1, 2, height=2.6) as (left, right):
            for name, (_, confidence) in self._mlps.items():
                draws = [
                    [safe_count_distribution(self._rng.permutation(confidence)[:size]) for _ in range(50)]
                    for size in sizes
                ]
                k = np.array([[-np.log(np.exp(-np.arange(len(r))) @ r) for r in each] for each in draws])
                left.plot(sizes, (k >= K0).mean(axis=1), marker=".", label=name)
                right.plot(sizes, k.mean(axis=1))
                right.fill_between(sizes, k.min(axis=1), k.max(axis=1), alpha=0.2)
            left.set(xlabel="sensors called safe", ylabel=f"chance that k ≥ {K0}")
            right.set(xlabel="sensors called safe", ylabel="k")
            left.legend()
        return section

    def _attack_on(self, count: int) -> Floats:
        """A successful one if the generator has one, which on two sensors it may not."""
        supports = np.array([self._rng.permutation(M) < count for _ in range(100)])
        return np.asarray([*self._successful(supports), *self._generator.windows(supports[:1], self._rng)][0])

    def resilience(self) -> list[Section]:
        contestants, seeds = Contestants(self._mlps, self._ours), range(max(round(8 * self._effort), 1))
        attacks = [self._attack_on(count) for count in COUNTS for _ in seeds]
        figures, rows, example = {}, list[Row](), {}
        for name in contestants.names:
            runs = [attacks[0] * 0] * len(seeds) + attacks, [*seeds] * (1 + len(COUNTS))
            traces = list(self._pool.map(partial(run_loop, name, contestants), *runs))
            nominal, attacked = traces[: len(seeds)] * len(COUNTS), traces[len(seeds) :]
            marks = np.array([_marks(*each) for each in zip(attacked, nominal, attacks, strict=True)])
            figures[name] = marks.reshape(len(COUNTS), len(seeds), -1)
            rows.append(
                (
                    name,
                    *map(mean_and_sd, marks.T[:4]),
                    float(marks[:, 4].mean()),
                    mean_and_sd(marks[:, 5]) if name in self._ours else "",
                )
            )
            example[name] = traces[0]
        header = (
            "",
            "pSNO",
            "pTA",
            "Precision",
            "On lies above the noise",
            "Mean shift of the level (m)",
            "Own alarm by the end",
        )
        text = (
            f"Percentages, with the sd over {len(attacks)} runs of 1 s. Each run is compared with the same strategy's "
            "run on the same noise with no attack. pSNO is the share of samples with the summed level within "
            f"{LEVEL_TOLERANCE:.0%} of it, and pTA the share with the window residual over {RESIDUAL_TOLERANCE:.0%} "
            "from it. Precision is over each run's second half. Our detector was trained for this noise at effort "
            f"{self._effort * DETECTOR_EFFORT:g}."
        )
        section = Section("Resilience and precision (Figs. 8 and 9)", [text], header, rows)
        with section.plot(1, 3, height=4.4) as plots:
            for k, (plot, label) in enumerate(zip(plots, header[1:], strict=False)):
                for name, marks in figures.items():
                    mean, error = marks[..., k].mean(axis=1), marks[..., k].std(axis=1) / len(seeds) ** 0.5
                    (line,) = plot.plot(
                        COUNTS, mean, label=name, linestyle="--" if name.endswith(("pruning", "attacks")) else "-"
                    )
                    plot.fill_between(COUNTS, mean - error, mean + error, alpha=0.12, color=line.get_color())
                plot.set(xlabel="attacked sensors", title=label, xticks=COUNTS[::2])
            plots[0].figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        return [section, self._time_trace(contestants, example)]

    def _time_trace(self, contestants: Contestants, nominal: dict[str, Trace]) -> Section:
        attack, section = self._example("fig. 10"), Section("One run, with sensors 2 and 8 attacked (Fig. 10)")
        with section.plot(2, 1, height=4.6, sharex=True) as (upper, lower):
            for name in (name for name in contestants.names if name.startswith("MLP") or name == OURS):
                trace = run_loop(name, contestants, attack, 0)
                upper.plot(np.abs(trace.level - nominal[name].level), label=name)
                lower.plot(np.abs(trace.residual - nominal[name].residual))
            upper.set(ylabel="shift of the level (m)")
            lower.set(ylabel="shift of the residual (m)", xlabel="samples from the onset")
            upper.figure.legend(loc="outside lower center", ncols=5)
        return section


def _marks(trace: Trace, nominal: Trace, attack: Floats) -> tuple[float, ...]:
    shift, late = trace.level - nominal.level, trace.kept[len(trace.kept) // 2 :]
    safe, plain = np.asarray(~attack.any(axis=0)), np.sqrt(np.mean(attack**2, axis=0)) > NOISE_M
    return (
        float(np.mean(np.abs(shift) <= LEVEL_TOLERANCE * MODEL.setpoint.sum())),
        float(np.mean(np.abs(trace.residual / nominal.residual - 1) >= RESIDUAL_TOLERANCE)),
        precision(late, safe),
        precision(late & (safe | plain), safe),
        abs(float(shift.mean())),
        float(trace.alarm[-1]),
    )


def reproduce(seed: int, effort: float, pool: Executor, progress: Progress) -> list[Section]:
    study = Study(seed, effort, pool, progress)
    setting = (
        f"The ten tanks in closed loop, with a sensor noise of {NOISE_M} m, seed {seed} and effort {effort:g}. The "
        "paper prints no matrices, noise, network sizes or random attacks, so those are our choices, and its figures "
        "are not expected to the digit."
    )
    steps: list[Callable[[], list[Section]]] = [
        lambda: [study.observability(), study.generator()],
        study.mlps,
        study.resilience,
    ]
    found = (section for step in progress.track(steps, description="Running the experiments") for section in step())
    return [Section("Setting", [setting]), *found]
