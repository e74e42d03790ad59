"""The paper's own localizer on raw windows, and the observers that ours is compared with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn

from stillwell.core.model import HORIZON, Floats, Mask
from stillwell.core.pruning import RELIABILITY, paper_ranking
from stillwell.detectors.given.linear import LinearModel
from stillwell_training.lessons.physics import WindowObserver
from stillwell_training.networks.export import export

WIDTH, BATCH = 256, 256


def train_paper_mlp(windows: Floats, safe: Mask, steps: int, seed: int) -> bytes:
    """Equations 22 to 24. The windows are readings less the set-point's, in noise units."""
    torch.manual_seed(seed)
    x, labels = (
        torch.tensor(windows.reshape(len(windows), -1), dtype=torch.float32),
        torch.tensor(safe, dtype=torch.float32),
    )
    hidden = (nn.Linear(x.shape[1], WIDTH), nn.LeakyReLU(), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU())
    network = nn.Sequential(*hidden, nn.Linear(WIDTH, safe.shape[1]))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.5, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (BATCH,))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(network(x[rows]), labels[rows]))
        optimizer.step()
        schedule.step()
    return export(nn.Sequential(network, nn.Sigmoid()), {"windows": x[:4]}, free={"windows": (0,)})


def raw(model: LinearModel, windows: Floats) -> Floats:
    """(..., T, m) readings as the paper's MLP takes them."""
    scaled = (windows - model.C @ model.setpoint) / np.sqrt(model.R.diagonal())
    return np.asarray(scaled.reshape(-1, HORIZON * len(model.sensors)))


def pruned(safe: Floats, confidence: Floats) -> Mask:
    """Equations 27 to 30 as written, with no guard for observability."""
    ranked, count = paper_ranking(safe, confidence, np.ones(len(safe), bool), RELIABILITY)
    return np.isin(np.arange(len(safe)), ranked[:count])


def l1_observer(model: LinearModel) -> Callable[[Floats, Floats], Floats]:
    """The state that minimizes the window's absolute residuals, as a linear program for HiGHS."""
    observer = WindowObserver(model)
    # The dual program is the smaller: maximize y' s with H0' s = 0 and |s| <= 1. Its multipliers are the state.
    solve: Any = partial(linprog, A_eq=observer.H0.T, b_eq=np.zeros(len(model.A)), bounds=(-1, 1))

    def estimate(readings: Floats, drives: Floats) -> Floats:
        y, forced = observer.unforced(readings, drives)
        return np.asarray(forced - observer.power @ solve(-y).eqlin.marginals)

    return estimate
