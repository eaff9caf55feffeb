"""Text for a person. Names come from model files and from other clients, so none is trusted."""


def plain(value: object) -> str:
    """One line that a terminal only displays: control characters are spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
