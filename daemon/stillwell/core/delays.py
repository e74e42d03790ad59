"""How long a condition must last before an alarm follows it, in samples."""

from stillwell.core.model import Model


def raise_delay(model: Model) -> int:
    """A minute's worth, but slow plants cannot wait for many."""
    return model.samples(60, 2, 25)


def clear_delay(model: Model) -> int:
    return model.samples(600, 1, 100)
