"""Huawei Ascend's offline model, read without CANN."""

from npumux.formats.om.graph import read_ops
from npumux.formats.om.model import read_om

__all__ = ["read_om", "read_ops"]
