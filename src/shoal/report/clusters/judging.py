"""The sections of a report that say why these groups, and how far to trust them."""

import math

import numpy as np

from shoal.analysis.describe.profiles import MOST_GROUPS
from shoal.analysis.findings import Findings
from shoal.analysis.trust.stability import RESAMPLES, SHAKY, STABLE, STARTS, stability_word
from shoal.plots import judging as plots
from shoal.plots.style import shades
from shoal.report.clusters.charts import numbers_of
from shoal.report.page import Section
from shoal.tables.labels import short_labels
from shoal.tables.wording import count, listing, percent, quote

_MOST_CLASSES = 40
_BLUES = ("#F7F7F7", "#6BAED6")


def _shown(score: float) -> str:
    return f"{score:.2f}" if math.isfinite(score) else "undefined"


def stability(findings: Findings) -> Section | None:
    found, scores = findings.trust.stability, findings.trust.scores
    if math.isnan(found.overall):
        return None
    numbers = numbers_of(findings.profiles.groups)
    by_group = found.groups[numbers]
    lead = (
        f"The grouping was repeated from {STARTS} other starts, which agree with it at "
        f"{_shown(found.starts)}, and on {RESAMPLES} random selections of two thirds of the rows, "
        f"which agree at {_shown(found.resampled)}; 1 is a perfect repeat. "
        "Each bar shows how well one group came back."
    )
    if shaky := [str(numbers[place]) for place in np.flatnonzero(by_group < SHAKY)]:
        which = f"group{'s' * (len(shaky) > 1)} {listing(shaky, 10)}"
        lead += f" Don't rely on {'any of them' if len(shaky) == findings.k else which}."
    if "slices" in findings.trust.verdict.groups:
        lead += " Slices can repeat well, too."
    if math.isfinite(scores.silhouette):
        lead += (
            f" The silhouette is {scores.silhouette:.2f}: near 1, rows lie far closer to their own "
            "group than to the next, and at 0 no closer."
        )
    if math.isfinite(scores.ratio):
        lead += (
            f" The variability within groups over that between them (IV/EV) is {scores.ratio:.2f}: "
            "for the same number of groups, lower is tighter."
        )
    words = [stability_word(score) for score in by_group]
    limits = {stability_word(limit): limit for limit in (STABLE, SHAKY)}
    return Section("Stability", lead, [plots.stability(numbers, by_group, words, limits)])


def gold_labels(findings: Findings) -> Section | None:
    gold = findings.gold
    if gold is None:
        return None
    name = next((quote(c.name) for c in findings.columns if c.role == "truth"), "the gold labels")
    lead = (
        f"The groups were formed without {name}. They agree with it at an adjusted Rand index of "
        f"{gold.ari:.2f}, where 1 is a perfect match and 0 is chance (adjusted mutual information "
        f"{gold.ami:.2f}, V-measure {gold.v_measure:.2f}), and {percent(gold.purity)} of the rows "
        "have their group's commonest label."
    )
    if left_out := len(findings.labels) - int(gold.contingency.sum()):
        lead += f" This leaves out {count(left_out, 'row')} without a label or a group."
    table = gold.contingency[:, :MOST_GROUPS]
    largest = np.argsort(-table.sum(axis=1), kind="stable")[:_MOST_CLASSES]
    if len(largest) < len(table):
        lead += f" These are the commonest {len(largest)} of {len(table):,} labels."
    largest = largest[np.argsort(table[largest].argmax(axis=1), kind="stable")]
    names = [str(label) for label in gold.classes[largest]]
    classes = list(map(short_labels(names).get, names, names))
    lead += " Each cell counts rows, and is the darker the more of its label's rows it has."
    rows = [
        {
            "label": label,
            "remark": "",
            "cells": [f"{n:,}" if n else "" for n in counts.tolist()],
            "shades": shades(counts / max(counts.sum(), 1), _BLUES),
        }
        for label, counts in zip(classes, table[largest], strict=True)
    ]
    numbers = gold.clusters[:MOST_GROUPS].tolist()
    data = {"numbers": numbers, "rows": rows, "overall": False, "key": []}
    return Section("Against the gold labels", lead, template="shaded.html", data=data)
