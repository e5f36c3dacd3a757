"""`shoal recommend`."""

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from shoal.cli.options import ModelFile, option
from shoal.core.errors import InputError, capture_warnings
from shoal.report.terminal import printing, say, showing_progress

if TYPE_CHECKING:
    import numpy as np

    from shoal.analysis.factors.saved import SavedFactors
    from shoal.methods.factor.recommend.heap import Ranked

_LONGEST_TITLE = 500


class _Answer(NamedTuple):
    ranked: "Ranked"
    causes: "Callable[[int], np.ndarray]"
    """Of each recommended item."""
    notes: list[str]


def _items(text: str) -> Any:
    return option(value="ITEM", text=text)


def recommend(
    model: ModelFile,
    user: Annotated[str | None, option(value="ID", text="Recommend for this user.")] = None,
    item: Annotated[
        list[str] | None, _items("An item that a newcomer likes, by id or title. May be repeated.")
    ] = None,
    dislike: Annotated[
        list[str] | None, _items("An item to which the newcomer gives the lowest rating.")
    ] = None,
    allow: Annotated[list[str] | None, _items("List only the items that are named so.")] = None,
    exclude: Annotated[list[str] | None, _items("Never list this item.")] = None,
    n: Annotated[int, option("-n", value="N", text="How many items; 10 by default.")] = 10,
    scores: Annotated[bool, typer.Option("--scores", help="Give each item's score.")] = False,
    why: Annotated[bool, typer.Option("--why", help="Give the items that caused each.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Print the best items for a user or a newcomer, from a MODEL from shoal factor.

    With one --item alone, these are the items most like it.
    """
    from shoal.analysis.factors.saved import SavedFactors, scored_lists
    from shoal.storage.file import load

    if (user is None) == (not item and not dislike):
        raise InputError("Give either --user ID, or --item ITEM once or more.")
    with showing_progress(), capture_warnings(True) as caught:
        saved = load(model.expanduser())
        if not isinstance(saved, SavedFactors):
            raise InputError(f"{model} holds groups, not factors. Use it with shoal predict.")
        n = saved.list_length(n)
        allowed = saved.allowed(allow or None, exclude or None)
        if user is None:
            answer = _for_newcomer(saved, item or [], dislike or [], n, allowed)
        else:
            answer = _for_user(saved, user, n, allowed)
        picks = []
        for place, score in scored_lists(answer.ranked)[0]:
            pick: dict[str, Any] = {"item": saved.items[place], "name": saved.name(place)}
            if scores:
                pick["score"] = float(f"{score:.6g}")
            if why:
                pick["because"] = list(map(saved.name, answer.causes(place).tolist()))
            picks.append(pick)
    say([*(str(warning.message) for warning in caught), *answer.notes], "And {:,} more notes.")
    with printing():
        if as_json:
            print(json.dumps(picks if scores or why else [pick["name"] for pick in picks]))
        else:
            for pick in picks:
                print(_line(pick))
    if not picks:
        say(["There is no item left to suggest."])


def _for_user(saved: "SavedFactors", user: str, n: int, allowed: "np.ndarray | None") -> _Answer:
    from shoal.tables.wording import clip

    [place] = saved.users.find([user]).tolist()
    notes = []
    if place < 0:
        notes.append(f'There is no user "{clip(user)}", so these items are just popular ones.')
    ranked = saved.model.recommend([place], n, allowed)
    return _Answer(ranked, partial(saved.model.because, place), notes)


def _for_newcomer(
    saved: "SavedFactors",
    liked: list[str],
    disliked: list[str],
    n: int,
    allowed: "np.ndarray | None",
) -> _Answer:
    import numpy as np

    model = saved.model
    if disliked and model.kind != "ratings":
        raise InputError("This model is of counts, which hold no dislikes. Use --exclude.")
    named = [*liked, *disliked]
    places = saved.lookup.one_each(named)
    notes = [note for text in named if (note := saved.lookup.clash(text))]
    if disliked:
        values = np.repeat([model.high, model.low], [len(liked), len(disliked)])
    else:
        places = np.unique(places)
        values = None
    if len(places) == 1 and not disliked:
        ranked = model.similar(places, n, allowed)
    else:
        ranked = model.recommend_for(places, values, n, allowed)
    return _Answer(ranked, partial(model.because_for, places, values), notes)


def _line(pick: dict[str, Any]) -> str:
    """The name, and after tabs whatever else was asked for."""
    from shoal.tables.wording import clip

    cells = [clip(pick["name"], _LONGEST_TITLE)]
    if "score" in pick:
        cells.append(f"{pick['score']:.4g}")
    if "because" in pick:
        causes = "; ".join(clip(name, _LONGEST_TITLE) for name in pick["because"])
        cells.append(f"because of {causes or 'its popularity'}")
    return "\t".join(cells)
