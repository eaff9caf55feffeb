"""python -m tests.fuzz.fuzz_nef -max_total_time=60"""

import json
import math
import zlib

import numpy as np

from tests.fuzz.model_files import fuzz, layouts, read_every_view, views
from tests.support.files import DATA

MAX_CONVERTED_BYTES = 1 << 20


def check(path):
    artifact = read_every_view(path)
    json.dumps(views.kneron_view(artifact), allow_nan=False)
    for model in artifact.models:
        for spec in model.inputs + model.outputs:
            codec = layouts.TensorCodec(artifact.target, spec)
            if codec.size_bytes <= MAX_CONVERTED_BYTES:
                values = np.ones(math.prod(spec.shape), np.float32)
                packed = np.empty(codec.size_bytes, np.uint8)
                codec.encode_into(values, packed)
                codec.decode_into(packed, values)


def with_crc(body):
    """Or else every mutation would stop at the first check."""
    return body + zlib.crc32(body).to_bytes(4, "little")


if __name__ == "__main__":
    seeds = [path.read_bytes()[:-4] for path in sorted((DATA / "nef").glob("*.nef"))]
    fuzz(".nef", seeds, check, with_crc)
