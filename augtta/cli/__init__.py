"""The ``augtta`` command. Each file is one subcommand, which imports the library only when it runs."""

import sys

import typer

from augtta.cli.eval import evaluate
from augtta.cli.options import join_lists
from augtta.cli.predict import predict
from augtta.cli.preview import preview
from augtta.cli.tune import tune

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("eval")(evaluate)
app.command("predict")(predict)
app.command("tune")(tune)
app.command("preview")(preview)


@app.callback()
def _about() -> None:
    """Fast image augmentation and test-time augmentation for PyTorch."""


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 for bad data or a bad model, 2 for bad usage, and 130 after Ctrl-C."""
    try:
        app(join_lists(sys.argv[1:] if arguments is None else arguments), prog_name="augtta")
    except (ValueError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        typer.echo(f"Error: {error.filename}: {error.strerror}." if named else f"Error: {error}", err=True)  # type: ignore[union-attr]
        sys.exit(1)
