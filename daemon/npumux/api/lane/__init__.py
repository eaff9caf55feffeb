"""The local lane: frames in memory that a client shares, announced over a Unix socket."""

from npumux.api.lane.listener import LaneListener

__all__ = ["LaneListener"]
