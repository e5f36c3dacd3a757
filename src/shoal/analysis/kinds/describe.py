"""What is said of groups of transactions, curves and places, beyond what is said of any rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from shoal.analysis.describe.profiles import Fact, Feature, Group, told_apart
from shoal.tables.kinds.curves import Curves
from shoal.tables.kinds.places import centre_and_distances
from shoal.tables.wording import amount, shorten

if TYPE_CHECKING:
    from shoal.analysis.describe.grouped_rows import GroupedRows
    from shoal.analysis.findings import Findings

# "High recency" would be read as recent, which is the opposite of what it means.
_PLAIN_WORDS = {
    "high recency": "lapsed",
    "low recency": "recent",
    "high tenure": "long-standing",
    "low tenure": "new",
    "no recency": "recent",
    "no tenure": "new",
}
_SAMPLE = 10_000  # places, which stand for all
_BEGUN = 0.05  # of a rise or fall, before and after which a curve is still
_LEVEL = 0.05  # A curve that moves by less than this share of its size is level.


def with_names(findings: "Findings") -> "Findings":
    """With the groups named in the words of the table's kind."""
    groups = findings.profiles.groups
    if findings.kind == "transactions":
        groups = [replace(group, traits=tuple(map(_plain, group.traits))) for group in groups]
    else:
        names = _place_names(findings) if findings.kind == "places" else _curve_names(findings)
        groups = [replace(g, traits=(n,)) for g, n in zip(groups, names, strict=True)]
    if findings.kind == "places":
        groups = [replace(group, facts=_place_facts(findings, group)) for group in groups]
    return replace(findings, profiles=replace(findings.profiles, groups=told_apart(groups)))


def group_figures(findings: "Findings") -> list[dict[str, Any]]:
    """For each group, what the summary gains."""
    groups = findings.profiles.groups
    if findings.kind == "places":
        return [_extent(findings, group) for group in groups]
    if findings.kind != "transactions" or "spend" not in findings.table.cells:
        return [{} for _ in groups]
    spend = findings.table.cells["spend"].to_numpy()
    if findings.weights is not None:
        spend = spend * findings.weights
    total = float(spend.sum())
    revenues = [float(spend[group.rows].sum()) for group in groups]
    if total <= 0:
        return [{"revenue": round(revenue, 2)} for revenue in revenues]
    return [{"revenue": round(one, 2), "revenue_share": one / total} for one in revenues]


def _plain(trait: str) -> str:
    term = trait.removeprefix("slightly ")
    if term not in _PLAIN_WORDS:
        return trait
    return _PLAIN_WORDS[term] if term == trait else f"fairly {_PLAIN_WORDS[term]}"


def place_figures(findings: "Findings", rows: "GroupedRows") -> list[dict[str, np.ndarray]]:
    """Each group's figures in groups.csv: of its latitudes, its longitudes and its distances."""
    extents = []
    for number, members in enumerate(rows.members[:-1]):
        weights = None if rows.weights is None else rows.weights[members]
        group = Group(number, (), members, len(members), [], row_weights=weights)
        extents.append(_extent(findings, group))

    def each(key: str) -> np.ndarray:
        return np.array([extent.get(key, np.nan) for extent in (*extents, {})])

    latitudes, longitudes = (column.values for column in findings.used)
    centres = each("longitude")
    west = 0 if np.nanmax(longitudes) > 180 else -180

    def as_typed(degrees: np.ndarray) -> np.ndarray:
        return np.asarray(((degrees - west) % 360 + west).round(9))

    # Measured from their group's centre, longitudes have no break at the date line.
    offsets = (longitudes - centres[rows.labels] + 180) % 360 - 180
    north, east = (one.quantiles.T for one in rows.numbers([latitudes, offsets]))
    return [
        {" centre": each("latitude"), " p10": north[0], " p90": north[-1]},
        {
            " centre": as_typed(centres),
            " p10": as_typed(centres + east[0]),
            " p90": as_typed(centres + east[-1]),
        },
        {"median km": each("median_km"), "radius km": each("radius_km")},
    ]


def _extent(findings: "Findings", group: Group) -> dict[str, float]:
    if not len(group.rows):
        return {}
    latitude, longitude, distances = centre_and_distances(findings.matrix[group.drawn])
    return {
        "latitude": round(latitude, 6),
        "longitude": round(longitude, 6),
        "radius_km": round(float(distances.max()), 3),
        "median_km": round(float(np.median(distances)), 3),
    }


def _place_facts(findings: "Findings", group: Group) -> list[Fact]:
    """In place of the median longitude, which means nothing across the date line."""
    if not len(group.rows):
        return []
    sample = np.flatnonzero(findings.labels >= 0)[:: 1 + len(findings.labels) // _SAMPLE]
    own, overall = (
        float(np.median(centre_and_distances(findings.matrix[rows])[2]))
        for rows in (group.drawn, sample)
    )
    texts = f"{amount(own)} km", f"{amount(overall)} km"
    return [Fact("distance to the centre", "median", *texts, own - overall)]


def _place_names(findings: "Findings") -> list[str]:
    def name(extent: dict[str, float]) -> str:
        latitude, longitude, radius = extent["latitude"], extent["longitude"], extent["radius_km"]
        digits = 2 if radius >= 10 else 4
        north = f"{abs(latitude):.{digits}f}°{'S' if latitude < 0 else 'N'}"
        east = f"{abs(longitude):.{digits}f}°{'W' if longitude < 0 else 'E'}"
        return f"within {amount(radius, 2)} km of {north} {east}"

    return [name(extent) if extent else "empty" for extent in group_figures(findings)]


def filled_curves(findings: "Findings") -> list[np.ndarray]:
    """For each value, times by rows in the user's units, without gaps."""
    curves = cast(Curves, findings.preparation)
    lines = curves.filled([column.values for column in findings.used])
    return [np.array(lines[one]) for one in curves.series()]


def median_curve(lines: np.ndarray, rows: np.ndarray) -> np.ndarray:
    members = lines[:, rows]
    members = members[:, ~np.isnan(members[0])]
    return np.median(members, axis=1) if members.size else np.full(len(lines), np.nan)


def time_labels(findings: "Findings") -> list[str]:
    """What each time of a curve is called."""
    used = findings.used[: len(cast(Curves, findings.preparation).times)]
    origin = findings.table.origin
    if origin is None or origin.kind != "curves":
        return [column.label for column in used]
    written = dict(zip(origin.reshaping.times, origin.reshaping.labels, strict=True))
    return [shorten(written[time]) for time in cast(Curves, findings.preparation).times]


def value_names(findings: "Findings") -> list[str]:
    """What each value is called; nothing, if the file had a column for each time."""
    origin, used = findings.table.origin, {column.name for column in findings.used}
    if origin is None or origin.kind != "curves":
        return [""]
    return [shorten(name) for name, made in origin.sources.items() if used.intersection(made)]


def _curve_names(findings: "Findings") -> list[str]:
    """The course of each group's median curve, for the first two values."""
    groups, labels = findings.profiles.groups, time_labels(findings)
    names = value_names(findings)
    parts = []
    for at, lines in enumerate(filled_curves(findings)[:2]):
        feature = Feature(findings.used[at * len(labels)])
        medians = [median_curve(lines, group.drawn) for group in groups]
        prefix = f"{names[at]} " if len(names) > 1 else ""
        parts.append([prefix + _course(median, labels, feature) for median in medians])
    return ["; ".join(courses) for courses in zip(*parts, strict=True)]


def _course(curve: np.ndarray, labels: list[str], feature: Feature) -> str:
    if np.isnan(curve).any():
        return "no values"
    first, last = feature.show(curve[0]), feature.show(curve[-1])
    span = np.ptp(curve)
    if span <= _LEVEL * np.abs(curve).max():
        return f"near {feature.show(float(np.median(curve)))}, from {first} to {last}"
    peak = curve.max() - max(curve[0], curve[-1])
    dip = min(curve[0], curve[-1]) - curve.min()
    if max(peak, dip) > span / 4:
        verb, at = ("peaks", curve.argmax()) if peak >= dip else ("dips", curve.argmin())
        return f"from {first} {verb} at {feature.show(curve[at])} ({labels[at]}), ends at {last}"
    text = f"{'rises' if curve[-1] > curve[0] else 'falls'} from {first} to {last}"
    done = (curve - curve[0]) / (curve[-1] - curve[0])
    start, end = int(np.argmax(done > _BEGUN)) - 1, int(np.argmax(done >= 1 - _BEGUN))
    if start > len(curve) / 4:
        text += f" after {labels[start]}"
    if end < 3 * (len(curve) - 1) / 4:
        text += f", level from {labels[end]}"
    return text
