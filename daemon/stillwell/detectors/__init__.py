"""The detectors, each behind the interface of `core.detector`."""
