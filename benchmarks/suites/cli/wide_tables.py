"""`shoal.cluster` and its result, on tables of every shape, beside the usual short script."""

import io
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import shoal
from benchmarks import awkward
from benchmarks.harness import Race, Section, Workload

_DRAWN, _SCORED = 4000, 5000  # rows, as in shoal's own report


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def _path(name: str) -> Path:
    return Path(_scratch().name) / name


def _with_words(frame: Any, form: str) -> Any:
    rng, n = np.random.default_rng(0), len(frame)
    if form == "long text":
        words = np.array(["".join(w) for w in rng.choice(list("abcdefghij"), (3000, 6))])
        texts = [" ".join(row) for row in words[rng.integers(3000, size=(min(n, 2000), 150))]]
        return frame.assign(remark=[f"{texts[row % len(texts)]} {row}" for row in range(n)])
    levels = int(form.split()[0].replace(",", ""))
    return frame.assign(town=np.char.add("town ", rng.integers(levels, size=n).astype(str)))


class Case(NamedTuple):
    """A table, and how it is clustered. `forms` are those of `awkward`, then the ones here."""

    n: int
    d: int
    k: int
    forms: tuple[str, ...] = ()
    method: str = "kmeans"

    def name(self, call: str) -> str:
        method = [self.method] * (self.method != "kmeans")
        return awkward.name(call, self.n, self.d, f"k = {self.k:,}", *method, *self.forms)

    def data(self) -> Any:
        own = [form for form in self.forms if form not in awkward.FORMS]
        usual = [form for form in self.forms if form not in own] + ["pandas"] * bool(own)
        data = awkward.rows(self.n, self.d, *usual)
        for form in own:
            if form == "CSV":
                data.to_csv(data := _path("table.csv"), index=False, float_format="%.4f")
            elif form == "Excel":
                data.to_excel(data := _path("table.xlsx"), index=False)
            else:
                data = _with_words(data, form)
        return data

    @property
    def encodes(self) -> bool:
        return any(form.endswith("levels used") for form in self.forms)

    def ours(self, data: Any) -> shoal.Clustering:
        columns = list(data.columns) if self.encodes else None
        return shoal.cluster(data, self.k, self.method, columns=columns)

    def theirs(self, data: Any) -> Any:
        """A fitted pipeline that fills gaps, scales and encodes a table, but not an array."""
        from sklearn.cluster import KMeans
        from sklearn.compose import make_column_transformer
        from sklearn.impute import SimpleImputer
        from sklearn.mixture import GaussianMixture
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import OneHotEncoder, StandardScaler

        model = {"kmeans": KMeans, "gaussian": GaussianMixture}[self.method](self.k, random_state=0)
        if isinstance(data, np.ndarray):
            return make_pipeline("passthrough", model).fit(data)
        numbers = [name for name in data.columns if name.startswith("v")]
        parts = [(make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers)]
        parts += [(OneHotEncoder(handle_unknown="ignore"), ["town"])] * self.encodes
        return make_pipeline(make_column_transformer(*parts), model).fit(data)


def _read(data: Any) -> Any:
    import pandas as pd

    if not isinstance(data, Path):
        return data
    return pd.read_csv(data) if data.suffix == ".csv" else pd.read_excel(data)


def _cluster(case: Case) -> Race:
    """The script gives what `cluster` does but the verdict: labels, profiles, score, stability."""
    import pandas as pd
    from sklearn.base import clone
    from sklearn.metrics import adjusted_rand_score, silhouette_score

    data = case.data()

    def script() -> np.ndarray:
        pipeline = case.theirs(table := _read(data))
        rows = pipeline[0].transform(table) if pipeline[0] != "passthrough" else table
        labels = pipeline[-1].predict(rows)
        frame = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
        frame.groupby(labels).median(numeric_only=True)
        rng = np.random.default_rng(0)
        picked = rng.permutation(case.n)[: min(_SCORED, max(2_000_000 // rows.shape[1], 500))]
        silhouette_score(rows[picked], labels[picked])
        picked = picked[:2000]
        for run in range(10 if 3 * case.k <= len(picked) else 0):
            part = picked if run < 3 else rng.permutation(picked)[: -(-2 * len(picked) // 3)]
            again = clone(pipeline[-1]).set_params(random_state=run).fit_predict(rows[part])
            adjusted_rand_score(labels[part], again)
        return labels

    return Race(lambda: case.ours(data).summary, {"script": script}, warm_up=_WARM_UP)


def _labels(case: Case) -> Race:
    data = case.data()
    bare = {"bare fit": lambda: case.theirs(_read(data))[-1].labels_}
    return Race(lambda: case.ours(data).labels, bare, warm_up=_WARM_UP)


def _fitted(case: Case) -> tuple[Any, shoal.Clustering, Any]:
    """The data, and both models. They are fitted on its first rows, which is quicker."""
    data = case.data()
    top = _read(data)[: max(2000, 2 * case.k)]
    return data, case.ours(top), case.theirs(top)


def _predict(case: Case) -> Race:
    data, ours, theirs = _fitted(case)
    return Race(lambda: ours.predict(data), {"pipeline": lambda: theirs.predict(_read(data))})


def _save(case: Case) -> Race:
    import joblib

    _, ours, theirs = _fitted(case)
    return Race(
        partial(ours.save, _path("model.shoal")),
        {"joblib": lambda: Path(joblib.dump(theirs, _path("model.joblib"))[0])},
        _sizes,
    )


def _load(case: Case) -> Race:
    import joblib

    saves = _save(case)
    ours, theirs = saves.shoal(), saves.peers["joblib"]()
    return Race(partial(shoal.load, ours), {"joblib": partial(joblib.load, theirs)})


def _report(case: Case) -> Race:
    """The script draws the sizes, a map, a heat map and six box plots, on the same samples."""
    import pandas as pd
    import plotly.express as px
    from sklearn.decomposition import PCA

    data = case.data()
    ours = case.ours(data)
    labels, frame = ours.labels, pd.DataFrame(data).select_dtypes("number")

    def script() -> Path:
        scaled = (frame - frame.mean()) / frame.std()
        means, sample = scaled.groupby(labels).mean()[:60], scaled[:_DRAWN]
        telling, groups = means.std().nlargest(30).index, np.minimum(labels[:_DRAWN], 60)
        points = PCA(min(2, case.d), random_state=0).fit_transform(sample)
        figures = [
            px.bar(np.bincount(labels)[:60]),
            px.scatter(x=points[:, 0], y=points[:, -1], color=groups.astype(str)),
            px.imshow(means[telling].T),
            *(px.box(x=groups, y=frame[name][:_DRAWN]) for name in telling[:6]),
        ]
        page = io.StringIO()
        for place, figure in enumerate(figures):
            page.write(figure.to_html(full_html=False, include_plotlyjs=place == 0))
        _path("plotly.html").write_text(page.getvalue(), "utf-8")
        return _path("plotly.html")

    return Race(partial(ours.report, _path("report.html")), {"Plotly Express": script}, _sizes)


def _sizes(ours: Path, theirs: Path) -> str:
    return f"{ours.stat().st_size / 1e3:,.0f} kB against {theirs.stat().st_size / 1e3:,.0f} kB"


def _races(call: str, race: Callable[[Case], Race], *cases: Case, **more: int) -> list[Workload]:
    return [Workload(case.name(call), partial(race, case), 1, **more) for case in cases]


_SMALL = Case(100, 5, 3, ("pandas",))
_WIDE = Case(500, 2000, 5, ("pandas",))
_MANY = Case(6000, 8, 2000)
_WARM_UP = [lambda: _SMALL.ours(_SMALL.data()).summary, lambda: _SMALL.theirs(_SMALL.data())]
_LEVELS = Case(5000, 2, 8, ("1,000 levels used",))

SECTIONS = [
    Section(
        "wide-tables",
        "Tables of every shape",
        "`shoal.cluster` with `k` and the method given. The script fits a scikit-learn pipeline "
        "(median, scaler, encoder, `KMeans`), takes each group's medians, and on samples of "
        "shoal's sizes a silhouette and ten refits for stability; it doesn't judge the columns' "
        "roles or whether there are groups. The bare fit is that pipeline alone. The Plotly script "
        "draws the sizes, a map, a heat map and six box plots.",
        [
            *_races(
                "cluster",
                _cluster,
                Case(100, 5, 3),
                _SMALL,
                Case(100, 5, 3, ("CSV",)),
                Case(1_000_000, 1, 2),
                Case(1_000_000, 4, 8, ("Polars",)),
                Case(200_000, 10, 8, ("integers", "sorted", "Fortran")),
                Case(200_000, 10, 8, ("duplicates", "pandas")),
                Case(100_000, 10, 8, ("heavy tails", "pandas")),
                _WIDE,
                Case(100, 2000, 3, ("CSV",)),
                _MANY,
                _LEVELS,
                Case(100_000, 2, 8, ("1,000 levels used",)),
                Case(100_000, 4, 4, ("5,000 levels",)),
                Case(20_000, 4, 4, ("long text", "CSV")),
                Case(5000, 10, 4, ("Excel",)),
                Case(20_000, 5, 4, ("pandas",), "gaussian"),
            ),
            *_races("cluster", _cluster, Case(100_000, 20, 8, ("pandas",)), threads=1),
            *_races(
                "cluster for labels alone", _labels, _SMALL, Case(1_000_000, 4, 8, ("pandas",))
            ),
            *_races(
                "predict",
                _predict,
                Case(100, 5, 3),
                _SMALL,
                Case(1_000_000, 10, 8),
                Case(1_000_000, 10, 8, ("Polars",)),
                Case(2000, 2000, 5, ("float32",)),
                _WIDE,
                Case(100, 2000, 3, ("CSV",)),
                _MANY,
                Case(50_000, 2, 8, ("1,000 levels used",)),
            ),
            *_races("predict", _predict, Case(200_000, 10, 8, ("pandas",)), threads=1),
            *_races("save", _save, _SMALL, _WIDE, _MANY),
            *_races("load", _load, _SMALL, _WIDE, _MANY),
            *_races(
                "report",
                _report,
                _SMALL,
                Case(1_000_000, 4, 8, ("pandas",)),
                _WIDE,
                _MANY,
                Case(20_000, 4, 4, ("5,000 levels", "long text")),
            ),
        ],
    )
]
