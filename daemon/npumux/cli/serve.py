import click


@click.command()
def serve() -> None:
    """Run the daemon."""
