"""The npumux daemon. Its modules are internal: apps import `npumux_client`."""

import os

# ONNX Runtime uploads telemetry unless this is set before it starts. Children inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
