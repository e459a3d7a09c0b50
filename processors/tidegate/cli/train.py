"""`tidegate train`: make a local decision model from labelled rows."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tidegate.cli.options import AsJson
from tidegate.errors import InputError

app = typer.Typer(add_completion=False)

EncoderFolder = Annotated[
    Path | None,
    typer.Option(
        "--encoder",
        help="A model's name on the hub, or its folder. Default: all-MiniLM-L6-v2.",
    ),
]
Threads = Annotated[int, typer.Option(min=1, max=256, help="CPU threads for the encoder.")]


@app.command()
def train(
    file: Annotated[
        Path, typer.Argument(help="Rows with text, label and, optionally, a finer intent.")
    ],
    out: Annotated[Path, typer.Option(help="The model's folder. A model there is replaced.")],
    fallback: Annotated[
        str | None,
        typer.Option(
            help="The label for unfamiliar text. Default: review, oos, out_of_scope or other, "
            "if there is one."
        ),
    ] = None,
    encoder: EncoderFolder = None,
    threads: Threads = 1,
    as_json: AsJson = False,
) -> None:
    """Train the local decision model."""
    from tidegate.decisions.local import storage, training
    from tidegate.decisions.local.encoder import Encoder
    from tidegate.decisions.local.examples import read_examples

    examples = read_examples(file, fallback)
    if out.exists() and not out.is_dir():
        raise InputError(f"--out must be a folder, and {out} is a file.")
    if (out / storage.MANIFEST).exists() and not storage.holds_model(out):
        raise InputError(f"{out / storage.MANIFEST} is not a Tidegate model. Use another --out.")
    for warning in examples.warnings():
        typer.echo(f"warning: {warning}", err=True)
    model = training.train(examples, Encoder(encoder, threads))
    storage.save(model, out)

    manifest = model.manifest
    if as_json:
        report = {
            "model": manifest.version,
            "out": str(out),
            "examples": manifest.examples,
            "labels": manifest.labels,
            "intents": len(manifest.intents),
            "fallback": manifest.fallback,
            "leave_one_out_accuracy": manifest.accuracy,
            "warnings": examples.warnings(),
        }
        typer.echo(json.dumps(report))
        return
    typer.echo(
        f"Saved {manifest.version} in {out}: {manifest.examples:,} examples, "
        f"{len(manifest.labels)} labels, {len(manifest.intents)} intents.\n"
        f"Leave-one-out accuracy is {manifest.accuracy:.1%}. Unfamiliar text "
        + (f"goes to {manifest.fallback}." if manifest.fallback else "gets a margin near 0.")
    )
