"""Generalized likelihood ratios for the faults that a filter leaves out (Willsky and Jones, 1976).

Each is taken to have grown exponentially until now. Its effect on the filter then needs no onset, and no window.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core import priors
from stillwell.core.model import Floats, Indices, Mask, Model

Singles = NDArray[np.floating[Any]]  # float32 is twice as fast, and ample for a test

SPANS = np.array([0.0, 4, 16, 64, 256])  # samples: the time constants of that growth, of which the first is a jump
SMOOTH = 3  # of those: over less, the course of a slow lie is too noisy to be held against the dynamics
FADE = SPANS / (SPANS + 1)
# The cosine between two such exponentials, as sequences in time.
ALIKE = np.sqrt(np.outer(1 - FADE**2, 1 - FADE**2)) / (1 - np.outer(FADE, FADE))


def spans_of(model: Model) -> Floats:
    """What grows more slowly than these is the plant's own wander."""
    return np.asarray(SPANS[: max(np.searchsorted(SPANS, priors.SLOWEST_LIE_S / model.period_s, "right"), 3)])


def evidence(score: Floats, information: Floats) -> Floats:
    """The log Bayes factor of a fault, under the Gaussian prior on its size that suits it best."""
    square = np.maximum(score**2 / information, 1)
    return np.asarray((square - 1 - np.log(square)) / 2)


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
        return self._replace(shift=np.concatenate([self.shift[kept], more]))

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

    def likeness(self, span: int, courses: Indices) -> Floats:
        """(spans, courses, these courses): the correlation of the scores, as it would be in a settled filter."""
        signature = self.signature / (np.sqrt(np.einsum("rsc,rsc->sc", self.signature, self.signature)) + 1e-30)
        alike = (
            np.tensordot(signature, signature[:, span, courses], (0, 0)) * ALIKE[span, : len(self.score), None, None]
        )
        alike[span, courses, np.arange(len(courses))] = 1
        return np.asarray(alike)

    def less(self, span: int, courses: Indices, sizes: Floats) -> "Bank":
        """Without the evidence that these faults explain. The overlap is approximate, so it may never add any."""
        root = np.sqrt(self.information)
        left = self.score - root * self.likeness(span, courses).dot(sizes * root[span, courses])
        most = np.maximum(np.abs(self.score), root)
        return self._replace(score=left.clip(-most, most))
