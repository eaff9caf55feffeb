"""Simulated Kneron dongles behind a USB/IP server."""
