"""The talk's predictor and comparator: an LSTM that says what the controller should be doing, from the levels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stillwell.core.checks import PREDICTOR_STATE
from stillwell.core.model import Floats, Model
from stillwell.formats.bundle import PREDICTOR
from stillwell.localizer import as_function
from stillwell_sim.plant import Random
from stillwell_training.episodes import character, response_to
from stillwell_training.export import export, prepare_torch
from stillwell_training.sources import Recording
from stillwell_training.thresholds import CLEARS, level_for, peaks

HIDDEN = (PREDICTOR_STATE - 2) // 2
LENGTH, BATCH, STEPS = 48, 48, 300
WARM_UP = 12  # samples before it knows where each pump is in its cycle
MOST_SURPRISE, SPAN = 4.0, 4  # nats that one sample can add, and the samples over which they are averaged
TRIALS, HELPS = 40, 0.5  # wrong commands tried, and the share that it must catch to be used


class Predictor(nn.Module):
    """It sees only the slow sensors. A flow would give its pump's status away, right or wrong."""

    shift: Tensor
    scale: Tensor
    middle: Tensor

    def __init__(self, model: Model, values: Floats) -> None:
        super().__init__()
        spread, slow = character(values[:, : len(model.sensors)])
        self.levels = np.flatnonzero(slow).tolist()
        self.commands = [model.tags.index(name) for name in model.statuses]
        for name, numbers in (
            ("shift", np.nanmean(values[:, self.levels], axis=0)),
            ("scale", 2 / spread[self.levels]),
            ("middle", [np.mean(pair) for pair in model.statuses.values()]),
        ):
            self.register_buffer(name, torch.tensor(numbers, dtype=torch.float32))
        self.gates = nn.Linear(len(self.levels) + HIDDEN, 4 * HIDDEN)
        self.last = nn.Linear(HIDDEN, len(self.commands))

    def advance(self, tags: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One LSTM step. Gives how surprising each command is, in nats."""
        levels = (tags[..., self.levels] - self.shift) * self.scale
        keep, write, show, new = self.gates(torch.cat([levels, hidden], dim=-1)).chunk(4, dim=-1)
        cell = (keep + 1).sigmoid() * cell + write.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        running = (tags[..., self.commands] > self.middle).float()
        return binary_cross_entropy_with_logits(self.last(hidden), running, reduction="none"), hidden, cell

    def forward(self, given: Tensor) -> Tensor:
        """The state and then every tag give the next state, whose first number is the comparator's."""
        score, age, hidden, cell, tags = torch.split(given, [1, 1, HIDDEN, HIDDEN, len(given) - PREDICTOR_STATE])
        surprise, hidden, cell = self.advance(tags, hidden, cell)
        worst = surprise.max().clamp(max=MOST_SURPRISE) * (age >= WARM_UP)
        return torch.cat([score + (worst - score) / SPAN, (age + 1).clamp(max=WARM_UP), hidden, cell])


def _scores(network: bytes, runs: list[Floats]) -> list[Floats]:
    step, found = as_function(network), []
    for values in runs:
        state, scores = np.zeros(PREDICTOR_STATE), []
        for row in values:
            state = step(np.append(state, row)) if np.isfinite(row).all() else state
            scores.append(state[0])
        found.append(np.array(scores))
    return found


def _wrong_command(model: Model, source: Recording, rng: Random) -> Floats:
    """A pump or valve is held in one state, and every reading truthfully shows what the model says follows."""
    values, m = source.run(LENGTH, rng).values, len(model.sensors)
    name = rng.choice(list(model.statuses))
    which, onset = model.inputs.index(name), len(values) // 2
    change = np.nan_to_num(rng.choice(model.statuses[name]) - values[onset:, m + which])
    values[onset:, m + which] += change
    values[onset:, :m] += response_to(model, which, change)
    return values if np.count_nonzero(change) > len(change) / 4 else np.empty(0)


def train_predictor(
    model: Model, learning: Recording, held_out: Recording, allowed_per_s: float, steps: int, seed: int
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Gives no network unless it catches wrong commands in held-out history, within its share of the budget."""
    if not model.statuses:
        return {}, {}
    prepare_torch(seed)
    network, rng = Predictor(model, np.vstack(learning.stretches)), np.random.default_rng(seed)
    if not network.levels:
        return {}, {}
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=steps)
    length = min(LENGTH, *map(len, learning.stretches))
    for _ in range(steps):
        batch = torch.tensor(np.array([learning.run(length, rng).values for _ in range(BATCH)]), dtype=torch.float32)
        hidden = cell = torch.zeros(BATCH, HIDDEN)
        loss = torch.zeros(())
        for t, tags in enumerate(batch.unbind(1)):
            known = tags.isfinite().all(dim=1, keepdim=True)
            surprise, *moved = network.advance(tags.nan_to_num(), hidden, cell)
            hidden, cell = torch.where(known, moved[0], hidden), torch.where(known, moved[1], cell)
            loss = loss + (surprise * known).mean() * (t >= WARM_UP // 2)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    content = export(network, {"given": torch.cat([torch.zeros(PREDICTOR_STATE), batch[0, 0].nan_to_num()])})

    quiet = np.concatenate(_scores(content, list(held_out.stretches)))
    floor = float(np.quantile(quiet, CLEARS))
    level = level_for(peaks(quiet, floor), floor, allowed_per_s * len(quiet) * model.period_s)
    trials = [values for _ in range(4 * TRIALS) if len(values := _wrong_command(model, held_out, rng))][:TRIALS]
    caught = sum(scores.max() > level for scores in _scores(content, trials)) / max(len(trials), 1)
    used = bool(caught >= HELPS)
    return {PREDICTOR: content} if used else {}, {"predictor": {"wrong_commands_caught": float(caught), "used": used}}
