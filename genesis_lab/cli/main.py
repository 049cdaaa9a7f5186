"""Registers the commands.

Every command's module is imported for `--help`, so each keeps its heavy imports inside functions.
"""

import io
import signal
import sys

import typer

from genesis_lab.cli import (
    compare,
    doctor,
    explain,
    export,
    fit,
    frames,
    import_,
    init,
    inspect,
    optimize,
    patches,
    recommend,
    run,
    serve,
    verify,
)
from genesis_lab.errors import InputError

app = typer.Typer(
    help="Patch toggles, ablations, memory cliffs and kernel tuning for stock vLLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(optimize.optimize)
app.command()(run.run)
app.command()(serve.serve)
# What `fit` does not know is read as flags of vLLM.
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(fit.fit)
app.command()(patches.patches)
app.command()(explain.explain)
app.command()(doctor.doctor)
app.command()(inspect.inspect)
app.command("import")(import_.import_)
app.command()(export.export)
app.command()(recommend.recommend)
app.command()(verify.verify)
app.command()(compare.compare)
app.command()(init.init)
app.command()(frames.frames)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An arm's name must not end a finished run on a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        print(f"genesis-lab: {error}", file=sys.stderr)
        sys.exit(2)
