"""The localizer: an MLP shared by all sensors, whose hidden layers also hear from each sensor's neighbours."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stillwell.core.features import FEATURES, SIGNED
from stillwell.core.kalman import Kalman
from stillwell.core.model import Floats, Model
from stillwell_sim.plant import Random
from stillwell_training.export import export
from stillwell_training.rollouts import Examples

WIDTH, MESSAGE, LAYERS = 48, 12, 2
MASKING = 0.1  # by which adversarial training moves each residual feature: a fifth of a noise unit
ROWS_IN_BATCH = 2560  # sensors times samples


def coupling(model: Model) -> Floats:
    """How a lie on one sensor shows in another's residual: partial correlations, each row scaled to 1."""
    precision = np.linalg.inv(model.C @ Kalman(model).nominal.before @ model.C.T + model.R)
    scale = np.sqrt(precision.diagonal())
    partial = precision / np.outer(scale, scale) - np.eye(len(scale))
    return np.asarray(partial / np.maximum(np.linalg.norm(partial, axis=1, keepdims=True), 1e-2))


class LocalizerNetwork(nn.Module):
    """(..., FEATURES, m) gives each sensor's log-odds of being safe.

    The paper's MLP takes one plant's raw readings. Sharing weights between sensors gives m times the
    examples, and lets one design fit any plant.
    """

    neighbours: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        signed = coupling(model)
        near = signed**2
        self.register_buffer("neighbours", torch.tensor(np.stack([signed, near]), dtype=torch.float32))
        self.first = nn.Linear(FEATURES, WIDTH)
        self.identity = nn.Parameter(torch.zeros(len(near), WIDTH))
        self.speak = nn.ModuleList(nn.Linear(WIDTH, 3 * MESSAGE, bias=False) for _ in range(LAYERS))
        self.listen = nn.ModuleList(nn.Linear(WIDTH + 3 * MESSAGE, WIDTH) for _ in range(LAYERS))
        self.last = nn.Linear(WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        # Hiding the identity half the time stops the network from learning episodes by heart.
        identity = (
            self.identity * (torch.rand(*features.shape[:-2], features.shape[-1], 1) < 0.5)
            if self.training
            else self.identity / 2
        )
        hidden = nn.functional.leaky_relu(self.first(features.mT) + identity)
        for speak, listen in zip(self.speak, self.listen, strict=True):
            signed, near, everyone = speak(hidden).chunk(3, dim=-1)
            heard = (
                self.neighbours[0] @ signed,
                self.neighbours[1] @ near,
                everyone.mean(dim=-2, keepdim=True).expand_as(everyone),
            )
            hidden = hidden + nn.functional.leaky_relu(listen(torch.cat([hidden, *heard], dim=-1)))
        return torch.as_tensor(self.last(hidden).squeeze(-1))


def fit(
    network: LocalizerNetwork,
    data: list[Examples],
    steps: int,
    rng: Random,
    advance: Callable[[], None],
    adversarial: bool = False,
) -> bytes:
    """Minimize equation 24, with the minus sign that the paper drops, and export the result."""
    optimizer = torch.optim.AdamW(network.train().parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps, pct_start=0.1)
    sizes = np.array([len(part.safe) for part in data])
    shares = np.ceil(ROWS_IN_BATCH / data[0].safe.shape[1] * sizes / sizes.sum()).astype(int)
    for _ in range(steps):
        picks = [(part, rng.integers(len(part.safe), size=share)) for part, share in zip(data, shares, strict=True)]
        features, safe, weight = (
            torch.from_numpy(np.concatenate([getattr(part, name)[rows] for part, rows in picks])).float()
            for name in ("features", "safe", "weight")
        )
        features[::2, :SIGNED] *= -1  # the mirror image of an attack is one too
        if adversarial:
            part = features[: len(features) // 3].clone().requires_grad_()
            (slope,) = torch.autograd.grad(binary_cross_entropy_with_logits(network(part), safe[: len(part)]), part)
            features[: len(part), :SIGNED] += MASKING * slope[:, :SIGNED].sign()
        loss = binary_cross_entropy_with_logits(network(features), safe, weight)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        advance()
    return export(network, {"features": features[0]})
