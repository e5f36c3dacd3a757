"""The report on a factorisation."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from shoal.analysis.factors.findings import FactorFindings
from shoal.analysis.factors.radviz import radviz
from shoal.analysis.factors.verdict import ranking_sentence, rating_sentence
from shoal.plots import factors as plots
from shoal.report.clusters.record import command_line
from shoal.report.factors.pairs import pairing, pairs_section
from shoal.report.factors.search import search_section
from shoal.report.page import Section, render
from shoal.tables.table import Note
from shoal.tables.wording import amount, count, percent

_CARDS = 24
_MAPPED_ITEMS = 1500
_SAMPLE_USERS = 4
_STYLES = ("factors.css",)


def _cards(findings: FactorFindings) -> Section:
    weights, noun = findings.tastes.item_weights, findings.user_noun
    # Factors of ratings make no claim that the same people choose their items.
    are_choices = findings.tastes.source != "ratings"
    cards = [
        {
            "factor": factor,
            "share": factor.users / len(findings.entries.users.ids),
            "top": [
                (findings.name(item), weights[item, factor.number] / largest)
                for largest in [max(weights[factor.items, factor.number], default=1) or 1]
                for item in factor.items
            ],
            "pairing": pairing(findings, factor) if are_choices else "",
        }
        for factor in findings.factors
    ]
    meaning = {
        "ratings": "A factor is a set of items that people of one taste rate above average",
        "likes": "A factor is a set of items that people of one taste choose and like",
        "counts": f"A factor is a set of items that are typical of one kind of {noun}",
    }[findings.tastes.source]
    lead = (
        f"{meaning}, and each {noun} is a mix of factors. Listed are the items that are strong in "
        "a factor and weak in the others; a bar shows an item's weight. The percentage is the "
        f"share of {noun}s whose strongest factor this is."
    )
    if are_choices:
        lead += " Two items may be alternatives, so a card says how many are found in pairs."
    if len(cards) < (k := findings.tastes.model.k):
        lead += f" These are the first {len(cards)} of the {k:,}."
    data = {"cards": cards[:_CARDS], "rest": cards[_CARDS:], "noun": noun}
    return Section("The factors", lead, template="factors.html", data=data, styles=_STYLES)


def _map(findings: FactorFindings) -> Section | None:
    model, factors = findings.model, findings.factors
    weights = findings.tastes.item_weights[:, : len(factors)]
    placed = np.flatnonzero(weights.any(axis=1) & (findings.main_item_factors >= 0))
    if len(factors) < 2 or not len(placed):
        return None
    items = placed[np.argsort(-model.item_counts[placed], kind="stable")[:_MAPPED_ITEMS]]
    weights, popularity = weights[items].astype(np.float64), model.item_counts[items]
    points, anchors = radviz(weights)
    # Items that have one factor alone would all hide behind one point.
    spread = 0.01 + min(0.08, 0.4 / len(factors)) * np.sum(points**2, axis=1, keepdims=True) ** 4
    points += spread * (np.random.default_rng(0).normal(size=points.shape) - 2 * points)
    strongest = weights.argmax(axis=1)
    names = [factor.name for factor in factors]
    tips = [
        [findings.name(item), count(n, findings.user_noun), f"Factor {factor}: {names[factor]}"]
        for item, n, factor in zip(items.tolist(), popularity.tolist(), strongest, strict=True)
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
    return Section(
        "Map of the items",
        lead,
        [figure],
        template="map_key.html",
        data={"factors": factors},
        scripts=("factor_map.js",),
        styles=_STYLES,
    )


def _test(findings: FactorFindings) -> Section | None:
    ranking, noun = findings.ranking, findings.user_noun
    sentences = []
    if ranking is not None:
        sentences += [
            f"One item was hidden from each of {count(ranking.held_out, noun)}, and the "
            "recommendations were worked out again from the rest.",
            ranking_sentence(ranking, findings.entries.kind),
            findings.warning,
        ]
    if findings.entries.kind == "ratings" and (curve := findings.curve) is not None:
        sentences += [f"In another test, {curve.held_out:,} ratings were hidden."]
        sentences += [rating_sentence(curve)]
    return Section("How well it predicts", " ".join(filter(None, sentences))) if sentences else None


def _choice_of_k(findings: FactorFindings) -> Section | None:
    curve = findings.tastes.curve
    if curve is None or len(curve.ks) < 2:
        return None
    lead = (
        f"Each number of factors was scored on hidden entries. The marked one, {curve.k}, was "
        "chosen: it is the smallest that does about as well as the best."
    )
    if findings.tastes.source == "ratings":
        title, form = "Root mean square error (lower is better)", ".4~g"
    else:
        title, form = f"{curve.measure.capitalize()} (higher is better)", ".1%"
        lead += (
            " These scores are of the factors alone. The recommendations come from a model of "
            "which item goes with which."
        )
    chosen = int(curve.k), float(curve.scores[curve.ks == curve.k][0])
    baseline = curve.baseline_name, curve.validation_baseline
    figure = plots.held_out(curve.ks, curve.scores, chosen, baseline, title, form)
    return Section("The number of factors", lead, [figure])


def _samples(findings: FactorFindings) -> Section | None:
    users = _typical_users(findings)
    best = findings.model.recommend([*users.values()], 3).items
    samples = [
        _sample(findings, user, items[items >= 0]) | {"factor": findings.factors[factor]}
        for (factor, user), items in zip(users.items(), best, strict=True)
    ]
    if not (samples := [sample for sample in samples if sample["picks"]]):
        return None
    noun = findings.user_noun
    lead = (
        f"For a typical {noun} of each of the largest factors: the best items that the {noun} "
        "doesn't have yet, and the items it does have that did most to suggest them."
    )
    data = {"samples": samples, "rated": findings.entries.kind == "ratings"}
    title = "Sample recommendations"
    return Section(title, lead, template="samples.html", data=data, styles=_STYLES)


def _typical_users(findings: FactorFindings) -> dict[int, int]:
    """For each of the largest factors, a user of middling activity who leans on it most."""
    model = findings.tastes.model
    main, activity = model.main_factors(), np.diff(findings.model.seen_starts)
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
        {
            "name": findings.name(item),
            "rating": amount(score, 2),
            "causes": list(map(cause, model.because(user, item).tolist())),
        }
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
    if request.k is None and findings.tastes.curve is None:
        how = "kept small, since there are too few entries to choose it"
    notes = [*findings.all_notes, Note(f"The number of factors was {how}.", "-k")]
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
    makers = (search_section, _cards, _map, pairs_section, _test, _samples, _choice_of_k, _record)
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
    source = entries.path.name if entries.path else ""
    warning = ("weak", findings.warning) if findings.warning else None
    return render(source, findings.headline, lead, sections, warning)
