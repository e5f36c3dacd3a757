"""The `shoal` command. It imports the heavy libraries only once there is work to do."""

import _thread
import gc
import io
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from shoal import __version__
from shoal.cli.clusters import cluster, predict
from shoal.cli.compare import compare
from shoal.cli.compile import compile_ahead
from shoal.cli.export import export
from shoal.cli.factors import factor
from shoal.cli.names import name
from shoal.cli.recommend import recommend
from shoal.core.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (cluster, name, predict, compare, export, factor, recommend):
    app.command()(command)
app.command("compile")(compile_ahead)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shoal {__version__}")
        raise typer.Exit


@app.callback()
def shoal(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the groups and hidden factors in data that has no labels."""


def run(words: list[str]) -> None:
    """Run the command and exit. Bad input ends with one message and status 2."""
    try:
        app(words, prog_name="shoal")
    except InputError as error:
        print(f"shoal: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("shoal: There isn't enough memory for this table.", file=sys.stderr)
        sys.exit(2)


def _hang_up(number: int, _: object) -> None:
    """Stop as for Ctrl-C. A closed terminal signals twice, which must not stop the clearing up."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Polars drops an interrupt that lands in some of its calls to Python, and so do finalisers."""
    if dropped.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()  # once this hook has returned
    else:
        sys.__unraisablehook__(dropped)


def main() -> None:
    """Run the command as a process of its own."""
    # The imports make many objects that live to the end, and sweeping them slows a short run.
    gc.set_threshold(1_000_000)
    # A thread that runs kernels needs the GIL often and briefly, and would wait 5 ms each time.
    sys.setswitchinterval(2e-4)
    # shoal has threads of its own. BLAS's would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars' allocator would keep the freed pieces of a large file apart for each thread.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _hang_up)
    sys.unraisablehook = _interrupt_again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()
