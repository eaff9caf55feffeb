"""An Artifact in our own schema, and in the forms that vendors' tools give. All are pure."""

from npumux.formats.views.identity import model_names
from npumux.formats.views.kneron import kneron_view
from npumux.formats.views.lre import lre_view
from npumux.formats.views.odp import odp_view
from npumux.formats.views.schema import summary

__all__ = ["kneron_view", "lre_view", "model_names", "odp_view", "summary"]
