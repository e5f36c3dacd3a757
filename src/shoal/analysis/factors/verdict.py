"""How well the recommendations and the predicted ratings did on hidden entries, in words."""

from typing import TYPE_CHECKING

from shoal.tables.wording import amount

if TYPE_CHECKING:
    from shoal.methods.factor.rank.evaluate import RankingScores
    from shoal.methods.factor.recommend.select_rank import HeldOutCurve

# A gain over popularity is slight below this share of popularity's hit rate.
_SLIGHT_GAIN = 0.15
_STANDARD_ERRORS = 2.0


def ranking_sentence(scores: "RankingScores | None", kind: str) -> str:
    if scores is None:
        return "There are too few entries to test the recommendations on some that were hidden."
    top = scores.guesses
    item = "item that the user liked" if kind == "ratings" else "item"
    return (
        f"A held-out {item} is in the top {top} recommended {scores.hit_rate:.1%} of the time, "
        f"against {scores.popular_hit_rate:.1%} for the {top} most popular."
    )


def ranking_warning(scores: "RankingScores | None") -> str:
    """Nothing, if the recommendations are clearly better than a list of what is popular."""
    if scores is None:
        return ""
    gain = scores.hit_rate - scores.popular_hit_rate
    if gain <= 0:
        return "The recommendations do no better than a list of the most popular items."
    if gain < _STANDARD_ERRORS * scores.standard_error:
        return "The gain over a list of the most popular items is slight, and may be chance."
    if gain < _SLIGHT_GAIN * scores.popular_hit_rate:
        return "The gain is slight: a list of the most popular items does nearly as well."
    return ""


def rating_sentence(curve: "HeldOutCurve") -> str:
    text = (
        f"Predicted ratings are typically {amount(curve.score)} off, "
        f"against {amount(curve.baseline)} for each user's and item's average alone."
    )
    return text if curve.score < curve.baseline else f"{text} The factors add nothing to those."
