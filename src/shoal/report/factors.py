"""The report on a factorisation."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from shoal.analysis.factors import FactorFindings
from shoal.analysis.radviz import radviz
from shoal.plots import factors as plots
from shoal.report.page import Section, render
from shoal.report.record import command_line
from shoal.tables.table import Note
from shoal.tables.wording import amount, clip, count, percent

_CARDS = 24
_MAPPED_ITEMS = 1500
_NAMED_ANCHORS = 24
_SAMPLE_USERS = 4


def _cards(findings: FactorFindings) -> Section:
    weights, noun = findings.item_weights, findings.user_noun
    cards = [
        {
            "factor": factor,
            "share": factor.users / len(findings.entries.users.ids),
            "top": [
                (findings.name(item), weights[item, factor.number] / largest)
                for largest in [max(weights[factor.items, factor.number], default=1) or 1]
                for item in factor.items
            ],
        }
        for factor in findings.factors
    ]
    together = (
        "the same people rate highly" if findings.entries.kind == "ratings" else "go together"
    )
    lead = (
        f"A factor is a set of items that {together}, and each {noun} is a mix of factors. Listed "
        "are the items that are strong in a factor and weak in the others; a bar shows an item's "
        f"weight. The percentage is the share of {noun}s whose strongest factor this is."
    )
    if len(cards) < findings.model.k:
        lead += f" These are the first {len(cards)} of the {findings.model.k:,}."
    data = {"cards": cards[:_CARDS], "rest": cards[_CARDS:], "noun": noun}
    return Section("The factors", lead, template="factors.html", data=data)


def _map(findings: FactorFindings) -> Section | None:
    model, factors = findings.model, findings.factors
    weights = findings.item_weights[:, : len(factors)]
    placed = np.flatnonzero(weights.any(axis=1))
    if len(factors) < 2 or not len(placed):
        return None
    items = placed[np.argsort(-model.item_counts[placed], kind="stable")[:_MAPPED_ITEMS]]
    weights, popularity = weights[items].astype(np.float64), model.item_counts[items]
    points, anchors = radviz(weights)
    # Items that have one factor alone would all hide behind one point.
    spread = 0.01 + min(0.08, 0.4 / len(factors)) * np.sum(points**2, axis=1, keepdims=True) ** 4
    points += spread * (np.random.default_rng(0).normal(size=points.shape) - 2 * points)
    strongest = weights.argmax(axis=1)
    tips = [
        [findings.name(item), f"{count(n, findings.user_noun)}; strongest in factor {factor}"]
        for item, n, factor in zip(items.tolist(), popularity.tolist(), strongest, strict=True)
    ]
    named = len(factors) <= _NAMED_ANCHORS
    names = [
        clip(findings.name(f.items[0]), 28, False) if named and f.items else "" for f in factors
    ]
    lead = (
        "Each factor stands on the ring and pulls its items towards it. An item near the ring "
        "belongs to one factor, and one near the middle mixes several. Larger marks are more "
        "popular items; point at one for its name."
    )
    if len(factors) == 2:  # The ring would be a line, which leaves a direction to spare.
        heights = np.log(popularity + 1.0)
        heights = (heights - heights.min()) / (np.ptp(heights) or 1.0)
        points, anchors = np.column_stack([-points[:, 1], 2 * heights - 1]), -anchors[:, ::-1]
        lead = (
            "The two factors pull their items to either side, and more popular items stand higher. "
            "Point at one for its name."
        )
    if len(items) < len(placed):
        lead += f" These are the {len(items):,} most popular."
    figure = plots.item_map(points, strongest, popularity, tips, anchors, names)
    return Section("Map of the items", lead, [figure])


def _test(findings: FactorFindings) -> Section | None:
    if (curve := findings.curve) is None:
        return None
    lead = (
        f"{curve.held_out:,} entries were hidden, and predicted from the rest. {findings.verdict}"
    )
    if len(curve.ks) < 2:
        return Section("How well it predicts", lead)
    lead += (
        " Other hidden entries chose the number of factors, and their scores are drawn here: it is "
        "the smallest that does about as well as the best."
    )
    title, form = (f"{curve.measure.capitalize()} (higher is better)", ".1%")
    if findings.entries.kind == "ratings":
        title, form = "Root mean square error (lower is better)", ".4~g"
    chosen = int(curve.k), float(curve.scores[curve.ks == curve.k][0])
    baseline = curve.baseline_name, curve.validation_baseline
    figure = plots.held_out(curve.ks, curve.scores, chosen, baseline, title, form)
    return Section("How well it predicts", lead, [figure])


def _samples(findings: FactorFindings) -> Section | None:
    users = _typical_users(findings)
    best = findings.model.recommend([*users.values()], 3).items
    samples = [
        _sample(findings, user, items[items >= 0]) | {"factor": factor}
        for (factor, user), items in zip(users.items(), best, strict=True)
    ]
    if not (samples := [sample for sample in samples if sample["picks"]]):
        return None
    noun = findings.user_noun
    lead = (
        f"For a typical {noun} of each of the largest factors: the best items that the {noun} "
        "doesn't have yet, and the items it does have that did most to suggest them."
    )
    data = {"samples": samples, "noun": noun, "rated": findings.entries.kind == "ratings"}
    return Section("Sample recommendations", lead, template="samples.html", data=data)


def _typical_users(findings: FactorFindings) -> dict[int, int]:
    """For each of the largest factors, a user of middling activity who leans on it most."""
    model = findings.model
    main, activity = model.main_factors(), np.diff(model.seen_starts)
    users = {}
    for factor in sorted(findings.factors, key=lambda one: -one.users)[:_SAMPLE_USERS]:
        members = np.flatnonzero((main == factor.number) & (activity < len(model.item_counts)))
        if len(members):
            low, high = np.quantile(activity[members], [0.4, 0.8], method="nearest")
            members = members[(low <= activity[members]) & (activity[members] <= high)]
            weights = model.user_factors[members]
            leaning = weights[:, factor.number] / weights.sum(axis=1)
            users[factor.number] = int(members[leaning.argmax()])
    return users


def _sample(findings: FactorFindings, user: int, items: np.ndarray) -> dict[str, Any]:
    model = findings.model
    scores = model.predict(np.full(len(items), user), items)
    own = dict(zip(*(part.tolist() for part in model.seen(user)), strict=True))

    def cause(item: int) -> str:
        rated = f", rated {amount(own[item])}" if model.kind == "ratings" else ""
        return findings.name(item) + rated

    picks = [
        (
            findings.name(item),
            amount(score, 2),
            list(map(cause, model.because(user, item).tolist())),
        )
        for item, score in zip(items.tolist(), scores.tolist(), strict=True)
    ]
    return {
        "id": findings.user_name(user),
        "has": len(own),
        "picks": picks,
    }


def _record(findings: FactorFindings) -> Section:
    request, hints, entries = findings.request, findings.request.hints, findings.entries
    how = "given" if request.k is not None else "chosen on held-out entries"
    if request.k is None and findings.curve is None:
        how = "kept small, since there are too few entries to choose it"
    notes = [*findings.notes, Note(f"The number of factors was {how}.", "-k")]
    names = Path(request.names).name if isinstance(request.names, str | os.PathLike) else None
    options = {
        "-k": request.k,
        "--user": hints.user,
        "--item": hints.item,
        "--value": hints.value,
        "--kind": hints.kind,
        "--layout": hints.layout,
        "--ignore": ",".join(map(str, hints.ignore)) or None,
        "--names": names,
        "--label": request.label,
        "--seed": request.seed or None,
    }
    command = command_line("factor", entries.path, options, hints.reading)
    data = {"notes": notes, "columns": [], "plain": [], "command": command}
    return Section("How this was made", template="record.html", data=data)


def factor_report(findings: FactorFindings) -> str:
    makers = (_cards, _map, _test, _samples, _record)
    sections = [section for make in makers if (section := make(findings))]
    entries, model = findings.entries, findings.model
    cells = len(entries.users.ids) * len(entries.items.ids)
    what = (
        "ratings" if entries.kind == "ratings" else f"pairs of a {findings.user_noun} and an item"
    )
    lead = (
        f"Found from {model.entries:,} {what}, which is {percent(model.entries / cells)} of all "
        f"that there could be. {findings.verdict}"
    )
    return render(entries.path.name if entries.path else "", findings.headline, lead, sections)
