import click


@click.group()
def sim() -> None:
    """Simulate dongles."""
