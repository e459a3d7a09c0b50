"""`tidegate broker`: run the local Apache Kafka until stopped."""

from pathlib import Path
from typing import Annotated

import typer

from tidegate._support.processes import until_stopped
from tidegate.local.broker import Broker

app = typer.Typer(add_completion=False)


@app.command()
def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on loopback.")] = 9092,
    directory: Annotated[
        Path, typer.Option("--dir", help="Where topics are kept from one run to the next.")
    ] = Path(".tidegate/broker"),
) -> None:
    """Run Apache Kafka on this machine until stopped. It needs neither Docker nor Java."""
    with until_stopped(), Broker(directory, port) as kafka:
        typer.echo(
            f"Apache Kafka is at {kafka.bootstrap_servers}; its log is {kafka.log}", err=True
        )
        typer.echo("ready")
        kafka.process.wait()
        raise kafka.process.failure()
