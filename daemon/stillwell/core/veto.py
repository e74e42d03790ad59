"""Overrules the localizer where it suspects a whole group of sensors on no physical evidence.

All the sensors of a state can tell one slow lie, and training includes such attacks. An ordinary drift in a state
that nothing measures looks the same, so the network may set the group aside. The estimate then lags, which seems to
confirm it. The network is trained without this help.
"""

import numpy as np

from stillwell.core.features import LIVELINESS, PARITIES, PARITY_NOW, STRAYED, Features, unsquash
from stillwell.core.model import Floats, Mask

TRUSTED = 3.0  # log-odds at which pruning takes a sensor back
GROUP = 4  # sensors; fewer can lie and hardly move the pooled disagreement
AGREED = 2.0  # mean square of all sensors' running disagreement with each other
AGREES = 3.0  # standard deviations of one sensor's
ORDINARY = 4.5  # standard deviations from the model's path, or of one reading from the others
STILL = -1.0  # the feature for liveliness, below which a sensor may be frozen


def overrule(log_odds: Floats, features: Features, checked: Mask) -> Floats:
    """`checked` are the sensors that others can check without the model."""
    doubted = checked & (log_odds < TRUSTED)
    if np.count_nonzero(doubted) < GROUP:
        return log_odds
    parities = unsquash(features[PARITIES])
    if (parities[:, checked] ** 2).mean(axis=1).max() > AGREED:
        return log_odds
    departures = unsquash(np.vstack([features[STRAYED], features[PARITY_NOW]]))
    blameless = (np.abs(parities) < AGREES).all(axis=0) & (np.abs(departures) < ORDINARY).all(axis=0)
    return np.where(doubted & blameless & (features[LIVELINESS] > STILL), TRUSTED, log_odds)
