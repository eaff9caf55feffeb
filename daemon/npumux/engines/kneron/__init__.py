"""Kneron USB dongles, driven over pyusb with no vendor library. docs/kneron.md has the protocol."""

from npumux.engines.kneron.backend import KneronBackend

__all__ = ["KneronBackend"]
