"""`npumux infer`: run a model on arrays from a file."""

from pathlib import Path

import click

from npumux.cli.connection import (
    UINT32,
    connect,
    json_option,
    model_version_option,
    server_option,
)
from npumux.cli.terminal import engines_text, say


@click.command()
@click.argument("model")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="OUT.npz",
    help="Save every output, by name.",
)
@click.option("--engine-id", type=UINT32, metavar="N", help="Run only on this engine.")
@click.option("--usb-port-id", type=UINT32, metavar="N", help="Run only on this port's dongle.")
@model_version_option
@server_option
@json_option
def infer(
    model: str,
    file: Path,
    output: Path | None,
    engine_id: int | None,
    usb_port_id: int | None,
    model_version: str | None,
    server: str,
    as_json: bool,
) -> None:
    """Run MODEL on a .npy file, or on a .npz file of inputs by name.

    A missing batch axis is added, and values are cast to the model's type if they survive it.
    """
    from npumux.cli import answers, arrays

    inputs = arrays.read(file)
    with connect(server) as client:
        inputs = arrays.fit(inputs, arrays.inputs_of(client, model, model_version))
        result = client.infer(
            model, inputs, version=model_version, engine_id=engine_id, usb_port_id=usb_port_id
        )
    if output:
        arrays.write(output, result.outputs)
    if as_json:
        click.echo(answers.as_json(model, result))
        return
    marks = ", simulated" * result.simulated + ", fallback" * result.fallback
    say(f"{model} version {result.model_version} ran on {engines_text(result.engine_ids)}{marks}")
    for name, array in result.outputs.items():
        for line in answers.summary_lines(name, array):
            say(line)
