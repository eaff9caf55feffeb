"""Exports timm/resnet18.a1_in1k, with sample photos and what timm itself makes of them.

python scripts/export_resnet.py FOLDER, with timm, onnx and scikit-image installed.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image

PHOTOS = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
    *("horse.png", "motorcycle_left.png", "rocket.jpg", "clock_motion.png", "brick.png"),
)

folder = Path(sys.argv[1])
(folder / "photos").mkdir(parents=True, exist_ok=True)
model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

paths = [shutil.copy(Path(skimage.data.data_dir, name), folder / "photos") for name in PHOTOS]
inputs = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
with torch.no_grad():
    logits = model(inputs).tolist()
(folder / "timm.json").write_text(json.dumps(dict(zip(PHOTOS, logits, strict=True))))
np.save(folder / "samples.npy", inputs.numpy())
labels = timm.data.ImageNetInfo().label_descriptions()
(folder / "labels.txt").write_text("\n".join(label.split(",")[0] for label in labels))
torch.onnx.export(
    model,
    (inputs[:1],),
    folder / "resnet18.onnx",
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    dynamo=False,
)
