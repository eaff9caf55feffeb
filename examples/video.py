"""Find things in a video, or live: python examples/video.py DETECTOR FILE|CAMERA_NUMBER|rtsp://...

Needs OpenCV: pip install opencv-python-headless
"""

import os
import sys

import cv2

from npumux_client import Client

model, source = sys.argv[1:]
capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not capture.isOpened():
    sys.exit(f"cannot open {source}")


def frames():
    while (frame := capture.read()[1]) is not None:
        yield frame


# A file can wait for the pool. A camera cannot, so frames that find it full are skipped.
is_live = source.isdecimal() or "://" in source
with Client(os.environ.get("NPUMUX_SERVER", "127.0.0.1:8001")) as client:
    answers = client.stream(model, frames(), client.detect, newest_only=is_live, pixel_format="bgr")
    for _frame, found in answers:
        print([(each.label, *map(round, each.box)) for each in found])
