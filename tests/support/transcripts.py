"""Reads the recordings of the vendor library's USB traffic. tests/data/README.md has the format."""

import hashlib
import json
from pathlib import PurePosixPath

from tests.support.files import DATA, nef_file


def events(name):
    lines = (DATA / "transcripts" / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def named_file(reference):
    """The NEF that a transcript refers to."""
    path = PurePosixPath(reference)
    return nef_file(f"synthetic_{path.name}" if path.parent.name == "inputs" else path.name)


def part_bytes(part):
    if "hex" in part:
        return bytes.fromhex(part["hex"])
    if "fill" in part:
        return bytes([part["fill"]]) * part["length"]
    start, end = part["offset"], part["offset"] + part["length"]
    if "file" in part:
        return named_file(part["file"]).read_bytes()[start:end]
    return hashlib.shake_256(part["stream"].encode()).digest(end)[start:]


def payload(event):
    """The bytes of a bulk transfer."""
    return b"".join(map(part_bytes, event.get("parts", [event])))


def masked(data, ranges):
    """`data` with zeros in the half-open ranges whose bytes carry no meaning."""
    result = bytearray(data)
    for start, end in ranges:
        result[start:end] = bytes(len(result[start:end]))
    return bytes(result)
