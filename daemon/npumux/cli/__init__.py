"""The `npumux` command."""
