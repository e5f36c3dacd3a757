"""The findings as plain data: the content of summary.json, and as a few lines of text."""

import math
from textwrap import wrap
from typing import Any

from shoal.analysis.choice import account
from shoal.analysis.describe.given_names import with_given_names
from shoal.analysis.findings import Findings
from shoal.analysis.kinds.choose import taken_for
from shoal.analysis.privacy import shown_headings
from shoal.analysis.rules.find import rules_summary
from shoal.analysis.trust.stability import stability_word
from shoal.methods.table import METHODS
from shoal.tables.columns.classify import Column, is_mostly_missing
from shoal.tables.wording import listing, percent

_WIDTH = 88


def verdict(findings: Findings) -> str:
    """Whether there are groups at all, and whether these repeat, in plain words."""
    trust = findings.trust
    text = trust.verdict.text
    if not math.isnan(overall := trust.stability.overall):
        text += f" From other starts and rows the result is {stability_word(overall)}."
    return text


def _plain(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def _scores(findings: Findings) -> dict[str, float]:
    found, gold = findings.trust.scores, findings.gold
    names = ["silhouette", "ratio", "calinski_harabasz", "davies_bouldin"]
    if len(found.silhouettes) == findings.rows:  # a sample's sums would mislead
        names += ["iv", "ev", "sse"]
    against = () if gold is None else ("ari", "ami", "v_measure", "purity")
    return {
        **findings.fit.scores,
        "explained": findings.profiles.explained,
        **{name: getattr(found, name) for name in names},
        **{name: getattr(gold, name) for name in against},
    }


def _only_level(findings: Findings) -> dict[str, Any]:
    shares = findings.profiles.shares[findings.numbers]
    return account.level_summary(findings.method, shares, None, is_chosen=True)


def _kind_figures(findings: Findings) -> dict[int, dict[str, Any]]:
    """For each group, what only its kind of table has: a revenue, or a centre and a radius."""
    if findings.kind == "rows":
        return {}
    from shoal.analysis.kinds.describe import group_figures

    numbers = (group.number for group in findings.profiles.groups)
    return dict(zip(numbers, group_figures(findings), strict=True))


def _totals(findings: Findings) -> dict[str, Any]:
    if (totals := findings.totals) is None:
        return {}
    from shoal.analysis.describe.described import described_summary

    found: dict[str, Any] = (
        {"described": described_summary(totals, findings.numbers)} if totals.columns else {}
    )
    if findings.weights is not None:
        found["weighted_sizes"] = totals.weights[:-1].tolist()
    return found


def _size_limits(findings: Findings) -> dict[str, Any]:
    limits = findings.request.limits
    given = {
        "min_size": limits.min_size_text,
        "max_size": limits.max_size_text,
        "equal": limits.equal,
    }
    given = {name: value for name, value in given.items() if value}
    return {"size_limits": given} if given else {}


def outline(findings: Findings) -> dict[str, Any]:
    """The part of the summary that says how the groups were formed. It needs no judging."""
    shown = shown_headings([column.name for column in findings.columns])
    models = [column.encoder.name for column in findings.used if column.encoder]
    weights = {}
    if findings.weights is not None:
        from shoal.analysis.weights import weight_column

        weights["weights"] = shown[weight_column(findings.table, findings.request)]
    return {
        "rows": findings.rows,
        "kind": findings.kind,
        "k": findings.k,
        "method": findings.method,
        "options": dict(findings.options),
        "metric": findings.request.metric,
        "scale": findings.scale,
        "seed": int(findings.request.seed),
        **_size_limits(findings),
        **weights,
        "sizes": findings.profiles.sizes.tolist(),
        "noise": findings.noise,
        **({"like": findings.lineage.summary} if findings.lineage else {}),
        "columns": {shown[column.name]: column.shown_role for column in findings.columns},
        "used": [shown[column.name] for column in findings.used],
        **({"left_out": [shown[name] for name in findings.left_out]} if findings.left_out else {}),
        **({"text_model": models[0]} if models else {}),
    }


def summarise(findings: Findings) -> dict[str, Any]:
    profiles = findings.profiles
    choice, stability = findings.choice, findings.trust.stability
    proof = findings.fit.proof
    separations = dict(enumerate(findings.trust.verdict.groups))
    figures = _kind_figures(findings)
    summary = {
        **outline(findings),
        "structure": findings.trust.verdict.structure,
        "separation": findings.trust.verdict.separation,
        "verdict": verdict(findings),
        **({"optimal": proof.optimal, "proof": proof.text} if proof else {}),
        "scores": {name: _plain(score) for name, score in _scores(findings).items()},
        "stability": {
            "overall": _plain(stability.overall),
            "starts": _plain(stability.starts),
            "resampled": _plain(stability.resampled),
            "groups": [_plain(score) for score in stability.groups],
            "rows": stability.rows,
        },
        "choice": choice and account.choice_summary(choice, findings.request.limits),
        "levels": account.level_summaries(choice) if choice else [_only_level(findings)],
        "groups": [
            {
                "cluster": group.number,
                "name": group.generated_name,
                "size": group.size,
                "share": group.share,
                "separation": separations.get(group.number),
                "facts": [str(fact) for fact in group.facts],
                **figures.get(group.number, {}),
            }
            for group in profiles.groups
        ],
        "rules": rules_summary(findings.rules, findings.columns),
        **_totals(findings),
        "notes": findings.remarks(),
    }
    return with_given_names(summary, findings.given_names)


def describe(findings: Findings, most: int = 20) -> str:
    """The finding and the largest groups, in a few lines for a terminal."""
    groups, rows = findings.profiles.groups[:most], findings.rows
    width = len(f"{rows:,}")
    weighted_width = max((len(group.size_text) for group in groups), default=0)
    lines = [f"{findings.headline}, by {METHODS[findings.method].title}"]
    lines += wrap(findings.fit.proof.text, _WIDTH) if findings.fit.proof else []
    lines += [*wrap(verdict(findings), _WIDTH), ""]
    figures = _kind_figures(findings)
    for group in groups:
        size = f"{group.size:>{width},} {percent(group.share):>5}"
        if group.weight is not None:
            size = f"{group.size_text:>{weighted_width}} {percent(group.share):>5}"
        if (share := figures.get(group.number, {}).get("revenue_share")) is not None:
            size += f" {percent(share):>5} of revenue"
        lines.append(f"{group.number:>4}  {size}  {group.name}")
    if findings.k > len(groups):
        lines.append(f"      and {findings.k - len(groups):,} more")
    if findings.lineage is not None:
        lines += ["", *wrap(findings.lineage.text, _WIDTH)]
    if findings.totals is not None:
        from shoal.analysis.describe.described import described_lines

        lines += described_lines(findings.totals, [group.number for group in groups])
    lines += _advice(findings)
    aside: dict[str, list[str]] = {"Formed from": [c.label for c in findings.used]}
    used = {column.name for column in findings.used}
    aside["Not used"] = [
        f"{c.label} ({_why_not_used(c)})"
        for c in findings.columns
        if c.name not in used and c.role != "described" and not (c.role == "weight" and not c.notes)
    ]
    lines += ["", f"Taken for: {taken_for(findings)}"]
    lines += [*(f"{title}: {listing(names, 8)}" for title, names in aside.items() if names)]
    return "\n".join(lines)


def _why_not_used(column: Column) -> str:
    if column.role != "number":
        return column.role
    return "mostly missing" if is_mostly_missing(column) else "unrelated"


def _advice(findings: Findings) -> list[str]:
    choice, gold, lines = findings.choice, findings.gold, []
    if choice is not None:
        lines += wrap(f"Why: {account.reason(choice, findings.request.limits)}", _WIDTH)
        lines += account.level_lines(choice)
    if gold is not None:
        lines.append(
            f"Against the gold labels: ARI {gold.ari:.2f}, AMI {gold.ami:.2f}, "
            f"V-measure {gold.v_measure:.2f}, purity {gold.purity:.2f}"
        )
    return ["", *lines] if lines else []
