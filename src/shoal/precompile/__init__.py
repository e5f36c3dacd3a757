"""Small jobs that between them reach the kernels, so that all are compiled ahead of their use.

Kernels are compiled for the types that they meet, and the shape of the input chooses among them. So
each part makes the public calls, as a user would, on each kind of input that has its own kernel.

The parts are listed in `cli/compile.py`. Each has a job of its name: in `commands.py` if it takes
tables, and in `library.py` if it calls the estimators.
"""

import logging
import warnings

from shoal.precompile import commands, library


def compile_part(part: str) -> str:
    """Run one part without a word, in a process of its own, and give back its name."""
    logging.getLogger("shoal").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    getattr(commands if hasattr(commands, part) else library, part)()
    return part
