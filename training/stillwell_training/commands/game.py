"""The security game of Alpcan's talk: attack or not, a detector that reports or not, fall back or not."""

import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import nashpy
import numpy as np
from pydantic import Field

from stillwell.config.policy import PolicyFile
from stillwell.core.advice import Advice
from stillwell.core.model import Floats
from stillwell.errors import BadInput
from stillwell.files.access import Strict
from stillwell.storage.bundle import MANIFEST, Bundle

PLANS = np.array(list(product((0.0, 1.0), repeat=2)))  # whether to fall back after a report, and after silence


class Defender(Strict):
    damage: float = Field(gt=0)  # from an attack that meets the primary controller
    fallback: float = Field(gt=0)  # from running on the fallback, attacked or not


class Attacker(Strict):
    gain: float = Field(gt=0)  # from an attack that meets the primary controller
    effort: float = Field(gt=0)  # of any attack, the risk of being caught included


class Timing(Strict):
    dwell_s: float = Field(600, ge=0)


class Costs(Strict):
    defender: Defender
    attacker: Attacker
    advice: Timing = Timing()


@dataclass(frozen=True)
class Rates:
    detection: float
    false_report: float

    @classmethod
    def of(cls, bundle: Bundle) -> "Rates":
        """By Laplace's rule, since a few trials without a miss do not show that there will be none."""
        measured: Any = bundle.manifest.measured
        if "detection" not in measured:
            raise BadInput(f"{bundle.folder / MANIFEST}: has no measured rates; train the bundle again")
        trials, quiet = measured["detection"], measured["false_alarms"]
        encounters = quiet["held_out_seconds"] / trials["seconds_each"]
        detection = (trials["caught"] + 1) / (trials["attacks"] + 2)
        return cls(detection, min((quiet["held_out_alarms"] + 1) / (encounters + 2), detection))


def payoffs(costs: Costs, rates: Rates, plans: Floats = PLANS) -> tuple[Floats, Floats]:
    """The attacker's and the defender's. Rows are no attack and an attack, and columns the plans."""
    reported = np.array([[rates.false_report], [rates.detection]])
    fallen_back, attack = reported * plans[:, 0] + (1 - reported) * plans[:, 1], np.array([[0], [1]])
    success = attack * (1 - fallen_back)
    attacker = costs.attacker.gain * success - costs.attacker.effort * attack
    return attacker, -costs.defender.damage * success - costs.defender.fallback * fallen_back


def equilibrium(costs: Costs, rates: Rates) -> tuple[Floats, Floats]:
    """The attacker's mix of the rows, and the defender's of PLANS. Of several, the defender's best."""
    attacker, defender = payoffs(costs, rates)
    game = nashpy.Game(attacker / np.abs(attacker).max(), defender / np.abs(defender).max())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it remarks on paths that end nowhere, which are dropped here
        found: list[tuple[Floats, Floats]] = [
            mixes for mixes in game.lemke_howson_enumeration() if np.isfinite(np.concatenate(mixes)).all()
        ]
    if not found:
        raise BadInput("the costs leave a player exactly indifferent; change one of them a little")
    return max(found, key=lambda mixes: float(mixes[0] @ defender @ mixes[1]))


def solve(costs: Costs, rates: Rates, bundle_sha256: str) -> PolicyFile:
    """Advice cannot toss a coin. A mix becomes fallback after a report, and primary after silence."""
    attacks, plans = equilibrium(costs, rates)
    after_report, after_silence = plans @ PLANS
    advised = np.array([[after_report > 1e-9, after_silence > 1 - 1e-9]], float)
    _, defender = payoffs(costs, rates)
    tempted, ours = (side[:, 0] for side in payoffs(costs, rates, advised))
    reasons = {
        "detection_rate": rates.detection,
        "false_report_rate": rates.false_report,
        "chance_of_attack": attacks[1],
        "fallback_after_report": after_report,
        "fallback_after_silence": after_silence,
        "cost_at_equilibrium": -attacks @ defender @ plans,
        "cost_at_equilibrium_without_attack": -defender[0] @ plans,
        "cost_of_advice_without_attack": -ours[0],
        "cost_of_advice_against_best_reply": -ours[int(tempted[1] > 0)],
    }
    on_report, on_silence = (Advice.FALLBACK if falls else Advice.PRIMARY for falls in advised[0])
    return PolicyFile(
        bundle_sha256=bundle_sha256, on_report=on_report, on_silence=on_silence, dwell_s=costs.advice.dwell_s,
        reasons={name: float(value) + 0 for name, value in reasons.items()},
    )  # fmt: skip


def explain(policy: PolicyFile, path: Path) -> str:
    return """The detector reports {detection_rate:.1%} of attacks, and {false_report_rate:.2%} of quiet spells.
At the equilibrium the attacker attacks with chance {chance_of_attack:.2g}, and the defender falls back
with chance {fallback_after_report:.3g} after a report and {fallback_after_silence:.3g} after silence.
The advice in {path} is {policy.on_report} after a report, and {policy.on_silence} after silence.
The defender's cost for each encounter, at the equilibrium and with this advice:
  if nobody attacks:                {cost_at_equilibrium_without_attack:.3g} and {cost_of_advice_without_attack:.3g}
  against the attacker's best reply: {cost_at_equilibrium:.3g} and {cost_of_advice_against_best_reply:.3g}""".format(
        policy=policy, path=path, **policy.reasons
    )
