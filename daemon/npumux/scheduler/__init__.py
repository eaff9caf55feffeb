"""Queues, dispatch, placement and the life cycle of engines."""
