"""`shoal name`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from shoal.core.errors import InputError
from shoal.report.terminal import printing, say, showing_progress

_EXAMPLE = '1="Careful savers"'


def name(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="The folder that shoal cluster wrote, or a model.", readable=False
        ),
    ],
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[N=NAME]...",
            help=f"A group and its name, as in {_EXAMPLE}. 1= takes yours away again.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Give the groups in DIR your own names, in every file and with no refit.

    Without names, it lists those that the groups have.
    """
    given = _by_group(names or [])
    from shoal.report.output.named_folder import name_results
    from shoal.tables.wording import clip, listing

    with showing_progress():
        named = name_results(folder.expanduser(), given)
    say(named.notes)
    saved = named.saved
    sizes = saved.summary["sizes"]
    width = len(f"{max(sizes, default=0):,}")
    with printing():
        for group, (size, text) in enumerate(zip(sizes, saved.names, strict=False)):
            if size:
                remark = "" if group in saved.given_names else "  (generated)"
                print(f"{group:>4}  {size:>{width},}  {clip(text, 200)}{remark}")
        if named.files:
            print(f"\nWrote {listing([path.name for path in named.files])}")


def _by_group(words: list[str]) -> dict[int, str]:
    from shoal.tables.wording import quote

    given: dict[int, str] = {}
    for word in words:
        if (match := re.fullmatch(r"\s*(-?[0-9]{1,18})\s*=(.*)", word, re.DOTALL)) is None:
            raise InputError(
                f"{quote(word)} is not a group's number and a name. Write each as in {_EXAMPLE}, "
                "with quotes around a name that has spaces."
            )
        if (group := int(match[1])) in given:
            raise InputError(f"Group {group} is named twice.")
        given[group] = match[2]
    return given
