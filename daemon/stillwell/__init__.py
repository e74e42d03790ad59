"""Stillwell finds falsified sensors and publishes the plant's true state."""

import os

# onnxruntime's Linux wheel uploads telemetry unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
