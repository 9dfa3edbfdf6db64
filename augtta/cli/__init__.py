"""The ``augtta`` command. Each file is one subcommand, which imports the library only when it runs."""

import sys

import typer

from augtta.cli.demo import demo
from augtta.cli.doctor import doctor
from augtta.cli.eval import evaluate
from augtta.cli.export import export
from augtta.cli.memory import collect_garbage_less_often, reuse_freed_memory
from augtta.cli.options import OnceOnly, join_lists
from augtta.cli.predict import predict
from augtta.cli.preview import preview
from augtta.cli.process import escape_what_cannot_be_printed, stopping_as_for_ctrl_c
from augtta.cli.tune import tune

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("eval", cls=OnceOnly)(evaluate)
app.command("predict", cls=OnceOnly)(predict)
app.command("tune", cls=OnceOnly)(tune)
app.command("export", cls=OnceOnly)(export)
app.command("preview", cls=OnceOnly)(preview)
app.command("doctor", cls=OnceOnly)(doctor)
app.command("demo", cls=OnceOnly)(demo)


@app.callback()
def _about() -> None:
    """Fast image augmentation and test-time augmentation for PyTorch."""


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 for bad data or a bad model, 2 for bad usage, and 128 + n after signal n."""
    escape_what_cannot_be_printed()
    if arguments is None:  # otherwise the process is a caller's
        reuse_freed_memory()
        collect_garbage_less_often()
    try:
        with stopping_as_for_ctrl_c():
            app(join_lists(sys.argv[1:] if arguments is None else arguments), prog_name="augtta")
    except (ValueError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        typer.echo(f"Error: {error.filename}: {error.strerror}." if named else f"Error: {error}", err=True)  # type: ignore[union-attr]
        sys.exit(1)
