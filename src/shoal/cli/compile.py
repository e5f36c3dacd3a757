"""`shoal compile`."""

import signal
import sys
from typing import Annotated

import typer

from shoal.core.errors import InputError

#: Each has a job of its name in `precompile/`, which is too slow to import for `--help`. They
#: start in this order, so the slowest to compile come first.
PARTS = (
    "hierarchies",
    "kmeans",
    "neighbours",
    "command",
    "communities",
    "factors",
    "mixtures",
    "exact",
    "maps",
    "medoids",
    "dbscan",
    "scores",
    "methods",
)
_PARTS_HELP = f"Only these: {', '.join(PARTS)}."


def compile_ahead(
    parts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PART]...", help=_PARTS_HELP, show_default=False),
    ] = None,
) -> None:
    """Compile now what first uses would compile later, as when building a container image."""
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from multiprocessing import active_children, get_context

    from shoal.core.checks import check_choice
    from shoal.core.jit.cache import folders, writable_folder
    from shoal.core.pool import get_threads
    from shoal.precompile import compile_part

    chosen = [check_choice("A part", part, PARTS) for part in dict.fromkeys(parts or PARTS)]
    folder = writable_folder()
    if folder is None:
        tried = " or ".join(str(one.parent) for one in folders())
        raise InputError(f"Can't write to {tried}. Set NUMBA_CACHE_DIR to a folder that allows it.")
    print(f"Compiling {', '.join(chosen)}. This takes minutes...", file=sys.stderr)
    # Numba compiles one kernel at a time in each process. Ctrl-C is for this one, which ends them.
    deaf, workers = (signal.SIGINT, signal.SIG_IGN), min(get_threads(), len(chosen))
    with ProcessPoolExecutor(workers, get_context("spawn"), signal.signal, deaf) as pool:
        try:
            for done, job in enumerate(
                as_completed(pool.submit(compile_part, p) for p in chosen), 1
            ):
                print(f"{done} of {len(chosen)}: {job.result()}", file=sys.stderr)
        except BaseException:
            for worker in active_children():
                worker.kill()
            raise
    print(f"Compiled kernels are in {folder}")
