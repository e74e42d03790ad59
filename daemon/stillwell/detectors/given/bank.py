"""Generalized likelihood ratios for the faults that a filter leaves out (Willsky and Jones, 1976).

Each is taken to have grown exponentially until now. Its effect on the filter then needs no onset, and no window.
"""

from functools import cache
from math import isfinite, log
from typing import NamedTuple

import numpy as np

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, Indices, Mask, Model
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import Singles, column_squares, product, single

SPANS = np.array([0.0, 4, 16, 64, 256])  # samples: the time constants of that growth, of which the first is a jump
SMOOTH = 3  # of those: over less, the course of a slow lie is too noisy to be held against the dynamics
FADE = SPANS / (SPANS + 1)
# The cosine between two such exponentials, as sequences in time.
ALIKE = np.sqrt(np.outer(1 - FADE**2, 1 - FADE**2)) / (1 - np.outer(FADE, FADE))


def spans_of(model: Model) -> Floats:
    """What grows more slowly than these is the plant's own wander."""
    return np.asarray(SPANS[: max(np.searchsorted(SPANS, priors.SLOWEST_LIE_S / model.period_s, "right"), 3)])


@cache
def fades(shape: tuple[int, ...]) -> Floats:
    """FADE for each of a bank's (spans, courses)."""
    return np.repeat(FADE[: shape[0], None], shape[1], axis=1)


@inner
def evidence(score: float, information: float) -> float:
    """The log Bayes factor of a fault, under the Gaussian prior on its size that suits it best."""
    square = score**2 / information
    return (square - 1 - log(square)) / 2 if square > 1 else 0.0


@kernel
def jump_evidence(effects: Floats, innovation: Floats, vague: Floats) -> Floats:
    """For a jump along each column of `effects`. Both are whitened, and `vague` is added to the information."""
    shown: Floats = np.dot(innovation, effects)
    information = column_squares(effects)
    for course in range(len(shown)):
        shown[course] = evidence(shown[course], information[course] + vague[course])
    return shown


class Sensitivity(NamedTuple):
    """How a filter's step passes on an error. `now` and `before` are the Linearization's."""

    F: Floats  # the transition of the whole state
    H: Floats
    now: Floats
    before: Floats
    whiten: Floats  # the inverse of the Cholesky factor of the innovations' covariance
    gain: Floats  # (residuals, state), on the whitened innovation
    innovation: Floats  # whitened


class Bank(NamedTuple):
    """For a fault whose size is now s, the log-likelihood ratio is s score - s^2 information / 2."""

    score: Floats  # (spans, courses)
    information: Floats
    shift: Singles  # (state, spans, courses): the error that it has left in the filter, for s = 1
    signature: Singles  # (residuals, spans, courses): its effect on the last whitened innovation

    @classmethod
    def start(cls, states: int, residuals: int, *shape: int) -> "Bank":
        return cls(
            np.zeros(shape), np.zeros(shape), *(np.zeros((rows, *shape), np.float32) for rows in (states, residuals))
        )

    def of_states(self, kept: Mask, added: int = 0) -> "Bank":
        """For a filter that has lost some states, or gained some."""
        more = np.zeros((added, *self.score.shape), np.float32)
        return self._replace(shift=np.concatenate([self.shift.compress(kept, 0), more]))

    def measured(self, H: Floats, innovation: Floats, gain: Floats) -> "Bank":
        """After a further update within the sample. All three are whitened."""
        signature = np.tensordot(H.astype(np.float32), self.shift, 1)
        return self._replace(
            score=self.score + np.tensordot(innovation, signature, 1),
            information=self.information + np.einsum("rsc,rsc->sc", signature, signature),
            shift=self.shift - np.tensordot(gain.T.astype(np.float32), signature, 1),
        )

    @property
    def z(self) -> Floats:
        """Each score in its own standard deviations."""
        return np.asarray(self.score / np.sqrt(self.information + 1e-300))

    def ratios(self, sizes: Floats, courses: Indices) -> Floats:
        """(spans, these courses)"""
        return np.asarray(sizes * self.score[:, courses] - sizes**2 * self.information[:, courses] / 2)

    def _directions(self, span: int | slice, courses: Indices | slice) -> Singles:
        signature = self.signature[:, span, courses]
        return np.asarray(signature / (np.sqrt(np.einsum("r...,r...->...", signature, signature)) + 1e-30))

    def likeness(self, span: int, courses: Indices | slice) -> Floats:
        """The correlation of their scores, as it would be in a settled filter."""
        directions = self._directions(span, courses)
        np.fill_diagonal(alike := directions.T.dot(directions).astype(float), 1)
        return np.asarray(alike)

    def less(self, span: int, courses: Indices, sizes: Floats) -> "Bank":
        """Without the evidence that these faults explain. The overlap is approximate, so it may never add any."""
        root = np.sqrt(self.information)
        explained, every = sizes * root[span, courses], slice(None)
        effect = self._directions(span, courses).dot(explained).astype(np.float32)
        shares = np.einsum("r,rsc->sc", effect, self._directions(every, every)) * ALIKE[span, : len(root), None]
        shares[span, courses] = self.likeness(span, courses).dot(explained)
        left = self.score - root * shares
        most = np.maximum(np.abs(self.score), root)
        return self._replace(score=left.clip(-most, most))


@kernel
def bank_evidence(bank: Bank, vague: Floats) -> Floats:
    """(spans, courses)"""
    shown = bank.score.copy()
    for span in range(len(shown)):
        for course in range(len(vague)):
            shown[span, course] = evidence(bank.score[span, course], bank.information[span, course] + vague[course])
    return shown


@kernel
def followed(
    bank: Bank, step: Sensitivity, moves: Indices, courses: Floats, fade: Floats
) -> tuple[Floats, Floats, Singles, Singles]:
    """Each fault's effect goes through the same filter as the readings do. `fade` is its last size over its present."""
    (spans, count), states, fading = bank.score.shape, len(step.F), single(fade).reshape(-1)
    shift = product(step.F, bank.shift.reshape(states, spans * count))
    for state in range(states):
        for column in range(spans * count):
            shift[state, column] *= fading[column]
    for fault, state in enumerate(moves):
        for span in range(spans if state >= 0 else 0):
            part = shift[state, span * count :]
            for course in range(count):
                part[course] += courses[fault, course]

    seen, now, before = (
        product(step.H, shift),
        single(product(step.now, courses)),
        single(product(step.before, courses)),
    )
    for row in range(len(seen)):
        for span in range(spans):
            part, its = seen[row, span * count :], fading[span * count :]
            for course in range(count):
                part[course] += now[row, course] + its[course] * before[row, course]
    signature = np.dot(single(step.whiten), seen)
    taken = np.dot(single(step.gain).T, signature)
    for state in range(states):
        for column in range(spans * count):
            shift[state, column] += np.float32(1e-15) - taken[state, column]  # and so never subnormal, which is slow

    scores, squares = np.dot(step.innovation.astype(np.float32), signature), column_squares(signature)
    score, information = bank.score.copy(), bank.information.copy()
    for span in range(spans):
        for course in range(count):
            share, column = fade[span, course], span * count + course
            score[span, course] = share * score[span, course] + scores[column]
            information[span, course] = share**2 * information[span, course] + squares[column]
            if not isfinite(information[span, course]):  # absurd readings have overflowed it, so it starts again
                score[span, course] = information[span, course] = 0
                shift[:, column] = signature[:, column] = 0
    return score, information, shift.reshape(states, spans, count), signature.reshape(len(seen), spans, count)
