"""Classify a photo with Triton's own client: python examples/stock_client.py MODEL PHOTO

Needs: pip install 'tritonclient[grpc]'
"""

import os
import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton

model, photo = sys.argv[1:]
client = triton.InferenceServerClient(os.environ.get("NPUMUX_SERVER", "127.0.0.1:8001"))
metadata = client.get_model_metadata(model)

files = np.array([Path(photo).read_bytes()], object)
picture = triton.InferInput(metadata.inputs[0].name, [1], "BYTES").set_data_from_numpy(files)
classes = triton.InferRequestedOutput(metadata.outputs[0].name, class_count=3)

for text in client.infer(model, [picture], outputs=[classes]).as_numpy(classes.name())[0]:
    print(text.decode())  # SCORE:INDEX:LABEL
