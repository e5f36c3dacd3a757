"""The record of a choice. It stands apart so that a run with nothing open imports no search."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from shoal.core.rows import Array
from shoal.methods.options import Options

if TYPE_CHECKING:
    from shoal.analysis.choice.pool import Scored
    from shoal.analysis.choice.score import Measures
    from shoal.core.neighbours.graph import NeighbourGraph


@dataclass(frozen=True, eq=False)
class Level:
    """A grouping that the choice offers."""

    method: str
    labels: Array
    """Of the choice's `picked` rows."""
    shares: Array
    """About what share of all rows each group has."""
    measures: "Measures | None" = None
    options: Options = field(default_factory=dict)
    is_plain_fit: bool = False
    """Whether to fit the method itself to all rows. If not, prototypes stand for the labels."""

    @property
    def k(self) -> int:
        return len(self.shares)


@dataclass(frozen=True)
class Choice:
    """The levels, from coarse to fine, and the one that is the answer."""

    levels: list[Level]
    best: Level
    chosen: Level
    """The best, unless the user has turned to another."""
    picked: Array
    """The rows that were worked on."""
    population: int
    specks: list[int] = field(default_factory=list)
    """The size of each speck. They are the last groups of every level."""
    tried: list["Scored"] = field(default_factory=list)
    """Every candidate. Their k leave out the specks."""
    k_by_bic: int | None = None
    """For latent classes, the k of the lowest BIC."""
    graph: "NeighbourGraph | None" = None
    """The neighbour graph, if it is that of all the job's rows and they are no resample."""

    @property
    def is_sampled(self) -> bool:
        return len(self.picked) < self.population

    def at(self, level: Level) -> "Choice":
        """The same, with another level as the answer."""
        return replace(self, chosen=level)
