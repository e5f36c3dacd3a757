"""What the factor report says about pairs of items: its section, and a line on each card."""

import numpy as np

from shoal.analysis.factors.findings import Factor, FactorFindings
from shoal.methods.pairs.search import MOST_PAIRS
from shoal.report.page import Section
from shoal.tables.wording import amount, count

_SHOWN_PAIRS = 10
# An item is in so many of the shown pairs at most, or one series would fill the table.
_PAIRS_PER_ITEM = 2


def pairs_section(findings: FactorFindings) -> Section:
    pairs, nouns = findings.pairs, f"{findings.user_noun}s"
    is_rated = findings.entries.kind == "ratings"
    title = "Liked together" if is_rated else "What goes together"
    shared = f"are {'liked' if is_rated else 'chosen'} by the same {nouns}"
    if findings.entries.layout == "baskets":
        shared = "share a basket"
    allowing = f"allowing for how popular each is and how many items each {findings.user_noun} has"
    if not len(pairs.items):
        return Section(title, f"No two items {shared} more often than chance explains, {allowing}.")
    how_many = count(len(pairs.items), "pair") if len(pairs.items) > 1 else "one pair"
    have = "like" if is_rated else "have"
    lead = (
        f"These items {shared} more often than chance explains, {allowing}. Confidence is the "
        f"share of the first item's {nouns} that {have} the second too. Lift is how many times "
        f"that is the share among all {nouns}. pairs.csv lists {how_many}, the surest first."
    )
    confidence, lift = pairs.confidence, pairs.lift
    rows = [
        {
            "item": findings.name(int(pairs.items[at])),
            "partner": findings.name(int(pairs.partners[at])),
            "count": f"{pairs.counts[at]:,}",
            "confidence": confidence[at],
            "lift": amount(lift[at], 2),
        }
        for at in _varied(pairs.items, pairs.partners, len(pairs.item_counts))
    ]
    return Section(title, lead, template="pairs.html", data={"pairs": rows})


def _varied(items: np.ndarray, partners: np.ndarray, n_items: int) -> list[int]:
    uses = [0] * n_items
    chosen = []
    for at, (item, partner) in enumerate(zip(items.tolist(), partners.tolist(), strict=True)):
        if max(uses[item], uses[partner]) < _PAIRS_PER_ITEM:
            uses[item] += 1
            uses[partner] += 1
            chosen.append(at)
            if len(chosen) == _SHOWN_PAIRS:
                break
    return chosen


def pairing(findings: FactorFindings, factor: Factor) -> str:
    """How far the items on a factor's card go together. A factor may well hold substitutes."""
    pairs = findings.pairs
    if len(factor.items) < 2:
        return ""
    listed = np.zeros(len(pairs.item_counts), bool)
    listed[factor.items] = True
    among = np.flatnonzero(listed[pairs.items] & listed[pairs.partners])
    is_complete = len(pairs.items) < MOST_PAIRS and not pairs.passed_over
    if not len(among):
        return "No two of these can be shown to go together." if is_complete else ""
    possible = len(factor.items) * (len(factor.items) - 1) // 2
    if len(among) == possible:
        return "Any two of these go together."
    item = findings.name(int(pairs.items[among[0]]))
    partner = findings.name(int(pairs.partners[among[0]]))
    if len(among) == 1 and is_complete:
        return f"Of these, only {item} and {partner} clearly go together."
    some = f"{len(among)} of their {possible} pairs clearly go together"
    return f"{some if is_complete else f'At least {some}'}, such as {item} with {partner}."
