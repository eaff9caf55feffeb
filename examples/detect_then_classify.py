"""Find things and name each: python examples/detect_then_classify.py DETECTOR CLASSIFIER PHOTO"""

import os
import sys

from npumux_client import Client

detector, classifier, photo = sys.argv[1:]

with Client(os.environ.get("NPUMUX_SERVER", "127.0.0.1:8001")) as client:
    boxes = [found.box for found in client.detect(detector, photo)]
    # One request: the daemon cuts the boxes out, and spreads them over the pool.
    answers = client.classify_regions(classifier, photo, boxes, top=1)

for box, (best,) in zip(boxes, answers, strict=True):
    print(f"{best.label} at {box.left:.0f}, {box.top:.0f}")
