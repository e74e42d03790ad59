"""Classifiers of the kind of lie: plain softmax, and the two codings of Alpcan's talk, eECOC and NNEC."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid, mse_loss, one_hot

from stillwell.core.lies import DESCRIPTION, UNKNOWN
from stillwell.core.model import Floats
from stillwell_sim.plants.plant import Random

CLASSES, WIDTH, BATCH = UNKNOWN, 64, 256
BITS = 16
LEAST_DISTANCE = BITS // 2 - 1
RADIUS = 4.0  # of the sphere of class centres, in units of the latent noise
EPSILON = 0.1  # the adversary's reach in each number of a description, which are of about unit size


def distances(codebook: Floats) -> Floats:
    return np.asarray((codebook[:, None] != codebook).sum(axis=2), float)


def design_codebook(rng: Random) -> Floats:
    """Rows of a Hadamard matrix. Constant columns are mended, then bits flipped to vary the distances."""
    codebook = hadamard(BITS, float)[1 : CLASSES + 1]
    pairs = np.triu_indices(CLASSES, 1)

    def merit() -> tuple[bool, int, float]:
        apart = distances(codebook)[pairs]
        return apart.min() >= LEAST_DISTANCE, int((np.ptp(codebook, axis=0) > 0).sum()), apart.mean() + apart.std()

    for _ in range(600):
        before, place = merit(), (rng.integers(CLASSES), rng.integers(BITS))
        codebook[place] *= -1
        if merit() < before:
            codebook[place] *= -1
    return codebook


def assign(codebook: Floats, confusion: Floats) -> Floats:
    """Swap rows greedily, so that the classes most often confused get the codewords furthest apart."""
    confusion = confusion + confusion.T
    while True:
        orders = [np.arange(CLASSES) for _ in range(CLASSES**2)]
        for k, order in enumerate(orders):
            order[list(divmod(k, CLASSES))] = divmod(k, CLASSES)[::-1]
        best = int(np.argmax([(distances(codebook[order]) * confusion).sum() for order in orders]))
        if best == 0:  # the first order swaps nothing
            return codebook
        codebook = codebook[orders[best]]


def fibonacci_centres(count: int) -> Floats:
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, across = np.pi * (3 - np.sqrt(5)) * np.arange(count), np.sqrt(1 - height**2)
    return np.column_stack([across * np.cos(angle), across * np.sin(angle), height])


def _layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, WIDTH), nn.LeakyReLU(), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(), nn.Linear(WIDTH, outputs)
    )


@dataclass(frozen=True)
class Recipe:
    eecoc: bool = False
    nnec: bool = False
    adversarial: bool = False

    def __str__(self) -> str:
        parts = {"eECOC": self.eecoc, "NNEC": self.nnec, "adversarial training": self.adversarial}
        return " + ".join(name for name, used in parts.items() if used) or "softmax"


class Classifier(nn.Module):
    """Gives each class a score, whose softmax is its chance."""

    codebook: Tensor | None

    def __init__(self, codebook: Floats | None, nnec: bool) -> None:
        super().__init__()
        self.register_buffer("codebook", None if codebook is None else torch.tensor(codebook, dtype=torch.float32))
        self.encoder = _layers(DESCRIPTION, 6) if nnec else None  # the mean and log variance of a point in space
        self.body = _layers(3 if nnec else DESCRIPTION, CLASSES if codebook is None else BITS)

    def outputs(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.body(self.encoder(x)[:, :3] if self.encoder else x))

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.outputs(x)
        if self.codebook is None:
            return outputs
        # The bits are far from independent, so their joint likelihood is tempered by the code's distance.
        return logsigmoid(outputs[:, None] * self.codebook).sum(dim=2) / LEAST_DISTANCE

    def loss(self, x: Tensor, classes: Tensor) -> Tensor:
        if self.codebook is None:
            return cross_entropy(self.outputs(x), classes)
        return binary_cross_entropy_with_logits(self.outputs(x), (self.codebook[classes] + 1) / 2)


def perturb(network: Classifier, x: Tensor, classes: Tensor, steps: int, margin: bool = False) -> Tensor:
    """One step is FGSM, and more are PGD. With `margin`, the loss is Carlini and Wagner's."""
    moved, right = x, one_hot(classes, CLASSES).bool()
    for _ in range(steps):
        scores = network(moved := moved.detach().requires_grad_())
        lead = scores.masked_fill(right, -1e9).amax(dim=1) - scores[right]
        (slope,) = torch.autograd.grad(lead.sum() if margin else cross_entropy(scores, classes), moved)
        moved = x + (moved - x + slope.sign() * EPSILON * min(1, 2.5 / steps)).clamp(-EPSILON, EPSILON)
    return moved.detach()


def _autoencoder_loss(encoder: nn.Module, decoder: nn.Module, x: Tensor, centres: Tensor) -> Tensor:
    """A VAE whose prior for each example is a unit Gaussian about its class's centre."""
    mean, log_variance = encoder(x).chunk(2, dim=1)
    divergence = ((mean - centres) ** 2 + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2
    drawn = mean + torch.randn_like(mean) * (log_variance / 2).exp()
    return torch.as_tensor(mse_loss(decoder(drawn), x) * DESCRIPTION + divergence)


def train_classifier(recipe: Recipe, x: Tensor, classes: Tensor, steps: int, rng: Random) -> Classifier:
    codebook = None
    if recipe.eecoc:
        chances = train_classifier(Recipe(), x, classes, steps // 4, rng)(x).softmax(dim=1).detach()
        codebook = assign(
            design_codebook(rng), np.array([chances[classes == k].mean(dim=0).numpy() for k in range(CLASSES)])
        )
    network, decoder = Classifier(codebook, recipe.nnec), _layers(3, DESCRIPTION)
    centres = torch.tensor(RADIUS * rng.permutation(fibonacci_centres(CLASSES)), dtype=torch.float32)
    for pretraining in [True] * recipe.nnec + [False]:
        parameters = [*network.parameters(), *decoder.parameters()]
        optimizer = torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=steps)
        for _ in range(steps):
            rows = torch.from_numpy(rng.integers(len(x), size=BATCH))
            batch, labels = x[rows], classes[rows]
            if recipe.adversarial:
                batch = torch.cat([batch[::2], perturb(network, batch[1::2], labels[1::2], 2)])
                labels = torch.cat([labels[::2], labels[1::2]])
            if pretraining and network.encoder:
                loss = _autoencoder_loss(network.encoder, decoder, batch, centres[labels])
            else:
                loss = network.loss(batch, labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
    return network
