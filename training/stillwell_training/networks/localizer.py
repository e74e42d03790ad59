"""The localizer: an MLP shared by all sensors, whose hidden layers also hear from each sensor's neighbours."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stillwell.detectors.given.features import FEATURES, SIGNED
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.trials import Examples
from stillwell_training.networks.export import export

WIDTH, MESSAGE, LAYERS = 48, 12, 2
MASKING = 0.1  # by which adversarial training moves each residual feature: a fifth of a standard deviation
ROWS_IN_PART, PARTS = 600, 4  # a batch has this many sensors times samples, from each of this many plants


class LocalizerNetwork(nn.Module):
    """Features (..., m, FEATURES) and a graph (..., m, m) give each sensor's log-odds of being safe.

    The paper's MLP takes one plant's raw readings. With shared weights and the graph as an input, one serves any.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, WIDTH)
        self.speak = nn.ModuleList(nn.Linear(WIDTH, 3 * MESSAGE, bias=False) for _ in range(LAYERS))
        self.listen = nn.ModuleList(nn.Linear(WIDTH + 3 * MESSAGE, WIDTH) for _ in range(LAYERS))
        self.last = nn.Linear(WIDTH, 1)

    def forward(self, features: Tensor, graph: Tensor) -> Tensor:
        hidden, others = nn.functional.leaky_relu(self.first(features)), graph * (graph < 1)
        for speak, listen in zip(self.speak, self.listen, strict=True):
            signed, near, everyone = speak(hidden).chunk(3, dim=-1)
            heard = (others @ signed, others**2 @ near, everyone.mean(dim=-2, keepdim=True).expand_as(everyone))
            hidden = hidden + nn.functional.leaky_relu(listen(torch.cat([hidden, *heard], dim=-1)))
        return torch.as_tensor(self.last(hidden).squeeze(-1))


def _loss(network: LocalizerNetwork, examples: Examples, rng: Random, adversarial: bool) -> Tensor:
    rows = rng.integers(len(examples.safe), size=ROWS_IN_PART // examples.safe.shape[1] + 1)
    features, graph, safe, used = (torch.from_numpy(each[rows]).float() for each in examples[:4])
    features[::2, :, :SIGNED] *= -1  # the mirror image of an attack is one too
    if adversarial:
        moved = features.clone().requires_grad_()
        (slope,) = torch.autograd.grad(binary_cross_entropy_with_logits(network(moved, graph), safe), moved)
        features[::3, :, :SIGNED] += MASKING * slope[::3, :, :SIGNED].sign()
    return binary_cross_entropy_with_logits(network(features, graph), safe, used)


def fit(
    network: LocalizerNetwork, data: Sequence[Examples], steps: int, rate: float, rng: Random,
    advance: Callable[[], None], adversarial: bool = False,
) -> bytes:  # fmt: skip
    """Minimize equation 24, with the minus sign that the paper drops, and export the result."""
    optimizer = torch.optim.AdamW(network.train().parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=max(steps, 20), pct_start=0.1)
    for _ in range(steps):
        parts = [_loss(network, data[k], rng, adversarial) for k in rng.integers(len(data), size=PARTS)]
        optimizer.zero_grad()
        torch.autograd.backward(torch.stack(parts).mean())
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        advance()
    return export_localizer(network)


def export_localizer(network: LocalizerNetwork) -> bytes:
    example = {"features": torch.randn(7, FEATURES), "graph": torch.rand(7, 7)}
    return export(network, example, free={"features": (0,), "graph": (0, 1)})
