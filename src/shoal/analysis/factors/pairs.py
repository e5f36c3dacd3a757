"""What is bought or liked together, as a table. `methods/pairs/` finds the pairs."""

from typing import TYPE_CHECKING

import polars as pl

from shoal.analysis.factors.tastes import chosen_items
from shoal.methods.pairs.search import MOST_PAIRS, Pairs, find_pairs
from shoal.tables.table import Note
from shoal.tables.wording import count

if TYPE_CHECKING:
    from shoal.analysis.factors.saved import SavedFactors
    from shoal.methods.factor.model import FactorModel


def pairs_of(model: "FactorModel") -> Pairs:
    """A model holds every entry, so its pairs need not be stored."""
    return find_pairs(chosen_items(model))


def pair_notes(pairs: Pairs) -> list[Note]:
    notes = []
    if pairs.passed_over:
        rare = count(pairs.passed_over, "less popular item")
        notes.append(Note(f"To bound its time, the search for pairs left out {rare}.", "", True))
    if len(pairs.items) == MOST_PAIRS:
        notes.append(Note(f"Only the {MOST_PAIRS:,} surest pairs are listed."))
    return notes


def pair_table(pairs: Pairs, saved: "SavedFactors") -> pl.DataFrame:
    ids = pl.Series(saved.items.texts, dtype=pl.String)
    if saved.items.numbered:
        ids = ids.cast(pl.Int64, strict=False)
    columns = {"item_a": ids.gather(pairs.items), "item_b": ids.gather(pairs.partners)}
    if saved.titles is not None:
        titles = pl.Series(saved.titles, dtype=pl.String).replace("", None)
        columns |= {"name_a": titles.gather(pairs.items), "name_b": titles.gather(pairs.partners)}
    figures = {
        "count": pairs.counts,
        "count_a": pairs.item_counts[pairs.items],
        "count_b": pairs.item_counts[pairs.partners],
        "confidence": pairs.confidence,
        "reverse_confidence": pairs.counts / pairs.item_counts[pairs.partners],
        "lift": pairs.lift,
    }
    return pl.DataFrame(columns | figures)
