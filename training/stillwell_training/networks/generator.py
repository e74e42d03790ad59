"""The attack generator of equations 17 to 20: one network for any support, trained by the physics alone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from stillwell.core.model import HORIZON, Mask
from stillwell_sim.attacks.kinds import Generator
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.physics import Discriminator
from stillwell_training.networks.export import export

LATENT, WIDTH, BATCH = 8, 128, 128
MARGIN = 0.03  # the loss asks for this much more than Definition 1, so that its edge is not the target
VARIETY = 0.03  # weight of the reward for giving two different attacks on one support


class GeneratorNetwork(nn.Module):
    """Gives a held offset and a ripple on the support, scaled to just fit under epsilon in every window.

    The paper trains a network for each support, and asks for stealth in one window only.
    """

    fit: Tensor
    M1: Tensor
    unit: Tensor

    def __init__(self, physics: Discriminator) -> None:
        super().__init__()
        m = len(physics.unit)
        self.epsilon = physics.epsilon
        for name in ("fit", "M1", "unit"):
            self.register_buffer(name, torch.tensor(getattr(physics, name), dtype=torch.float32))
        self.body = nn.Sequential(nn.Linear(LATENT + m, WIDTH), nn.LeakyReLU(), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU())
        self.held, self.ripple = nn.Linear(WIDTH, m), nn.Linear(WIDTH, HORIZON * m)

    def slid(self, attacks: Tensor) -> Tensor:
        """Every window of attacks played in a loop: (N, T, m) gives (N, T, T m)."""
        twice = torch.cat([attacks, attacks], dim=1)
        return torch.stack([twice[:, k : k + HORIZON].flatten(1) for k in range(HORIZON)], dim=1)

    def residual(self, windows: Tensor) -> Tensor:
        squared = windows.square().sum(-1)
        # The floor bounds an attack that holds every sensor of a state, and so has no residual at all.
        return (squared * 1.001 - (windows @ self.fit).square().sum(-1)).clamp(min=1e-12).sqrt()

    def in_noise_units(self, latent: Tensor, support: Tensor) -> Tensor:
        hidden = self.body(torch.cat([latent, 2 * support - 1], dim=1))
        ripple = self.ripple(hidden).reshape(-1, HORIZON, support.shape[1])
        attacks = (self.held(hidden)[:, None] + 0.2 * ripple) * support[:, None]
        worst = self.residual(self.slid(attacks)).amax(dim=1)
        # Harm and residual are even functions, so either sign serves.
        scale = torch.where(latent[:, 0] < 0, -1.0, 1.0) * self.epsilon * (1 - MARGIN / 10) / worst
        return torch.as_tensor(attacks * scale[:, None, None])

    def forward(self, latent: Tensor, support: Tensor) -> Tensor:
        return self.in_noise_units(latent, support) * self.unit


def random_supports(count: int, m: int, rng: Random) -> Mask:
    """From two sensors up to half of them, as in the paper."""
    sizes = rng.integers(min(2, m), max(m // 2, min(2, m)) + 1, (count, 1))
    return np.asarray(rng.random((count, m)).argsort(axis=1) < sizes)


def train_generator(physics: Discriminator, steps: int, rng: Random, advance: Callable[[], None]) -> bytes:
    m = len(physics.unit)
    network = GeneratorNetwork(physics)
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    alpha = max(physics.alpha, 1e-12)
    for _ in range(steps):
        support = torch.tensor(random_supports(BATCH // 2, m, rng), dtype=torch.float32).repeat(2, 1)
        attacks = network.in_noise_units(torch.randn(BATCH, LATENT), support)
        harm = (network.slid(attacks) @ network.M1.T).norm(dim=-1).amin(dim=1)
        # Equation 19. Its second term is always zero, since the network scales its output.
        shortfall = torch.relu(1 + MARGIN - harm / alpha)
        first, second = attacks.flatten(1).chunk(2)
        likeness = -(1.001 - nn.functional.cosine_similarity(first, second) ** 2).sqrt()
        # Variety must not cost success, so only pairs that already succeed are pushed apart.
        succeed = (shortfall.reshape(2, -1) == 0).all(dim=0)
        loss = shortfall.mean() + VARIETY * (likeness * succeed).mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        advance()
    return export(
        network, {"latent": torch.randn(BATCH, LATENT), "support": support}, free={"latent": (0,), "support": (0,)}
    )


def measure_generator(generator: Generator, physics: Discriminator, count: int, rng: Random) -> dict[str, float]:
    """Shares of fresh supports, and the mean |sine| of the angle between two attacks on one support."""
    supports = random_supports(count, len(physics.unit), rng)
    supports = supports[[physics.feasible(support) for support in supports]]
    figures = {"feasible": len(supports) / count}
    if len(supports):
        first, second = (generator.windows(supports, rng) for _ in range(2))
        a, b = ((attacks / physics.unit).reshape(len(supports), -1) for attacks in (first, second))
        cosine = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        figures |= {
            "successful": float(physics.successful(first).mean()),
            "successful_sliding": float(physics.successful_sliding(first).mean()),
            "variety": float(np.sqrt((1 - cosine**2).clip(min=0)).mean()),
        }
    return figures
