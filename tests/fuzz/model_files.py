"""What the fuzzers of model files share. A reader may raise BadArtifact, and nothing else."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["npumux"]):
    from npumux.core.errors import BadArtifact
    from npumux.formats import layouts, operators, read_artifact, views

__all__ = ["BadArtifact", "fuzz", "layouts", "operators", "read_every_view", "views"]

FOLDER_FLAG = "--folder="  # libFuzzer ignores flags with two dashes


def read_every_view(path):
    artifact = read_artifact(path)
    shown = [views.summary("m", artifact), views.odp_view("m", artifact, 0, 1)]
    json.dumps([*shown, views.lre_view("m", artifact, 0)], allow_nan=False)
    return artifact


def fuzz(suffix, seeds, check, repair=bytes):
    """Call `check` with the path of each mutated file, after `repair` has seen its bytes."""
    if not sys.argv[-1].startswith(FOLDER_FLAG):
        # libFuzzer exits without unwinding, so a parent process must own the folder.
        with TemporaryDirectory(prefix="npumux-fuzz-") as folder:
            sys.exit(subprocess.call([*sys.orig_argv, FOLDER_FLAG + folder]))

    folder = Path(sys.argv[-1].removeprefix(FOLDER_FLAG))
    corpus, path = folder / "corpus", folder / "model" / f"model{suffix}"
    corpus.mkdir()
    path.parent.mkdir()
    for index, seed in enumerate(seeds):
        (corpus / f"seed_{index}").write_bytes(seed)

    def run_one(data):
        path.write_bytes(repair(data))
        with suppress(BadArtifact):
            check(path)

    program, *flags, _ = sys.argv
    atheris.Setup([program, "-timeout=10", "-rss_limit_mb=512", *flags, str(corpus)], run_one)
    atheris.Fuzz()
