"""Name what each photo in a folder shows: python examples/photos.py MODEL FOLDER"""

import os
import sys
from pathlib import Path

from npumux_client import Client

model, folder = sys.argv[1:]
photos = sorted(p for p in Path(folder).iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png"))

with Client(os.environ.get("NPUMUX_SERVER", "127.0.0.1:8001")) as client:
    for photo, (best,) in client.stream(model, photos, client.classify, top=1):
        print(f"{photo.name}: {best.label} ({best.score:.2f})")
