"""Offline work: identification, the attack generator, the localizer, calibration and experiments."""

import stillwell  # noqa: F401  (switches onnxruntime's telemetry off before anything here can import it)
