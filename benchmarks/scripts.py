"""The scripts that a user would write in place of each command, for the page "wide".

Each runs as `python -c SCRIPT FILE` in the folder of its race, and writes the least that answers.
"""

_READ = """
import sys
import pandas as pd

frame = pd.read_csv(sys.argv[1])
"""
_SCALE = """
from sklearn.preprocessing import StandardScaler

rows = StandardScaler().fit_transform(frame.select_dtypes("number"))
"""
_WRITE = """
frame.assign(cluster=labels).to_csv("script.csv", index=False)
"""
_LOAD = """
import joblib

model = joblib.load("model.joblib")
"""

LEIDEN = f"""{_READ}{_SCALE}
import igraph
from sklearn.neighbors import kneighbors_graph

edges = kneighbors_graph(rows, 15, n_jobs=-1).tocoo()
graph = igraph.Graph(len(rows), list(zip(edges.row.tolist(), edges.col.tolist())))
labels = graph.community_leiden("modularity").membership
{_WRITE}"""

DBSCAN = f"""{_READ}{_SCALE}
import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors

tenth = NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(rows[:2000])[0][:, -1]
labels = DBSCAN(np.quantile(tenth, 0.8), min_samples=10, n_jobs=-1).fit_predict(rows)
{_WRITE}"""

MEDOIDS = f"""{_READ}{_SCALE}
from kmedoids import fasterpam
from sklearn.metrics import pairwise_distances

labels = fasterpam(pairwise_distances(rows), 5, random_state=0).labels
{_WRITE}"""

CLASSES = f"""{_READ}
from stepmix.stepmix import StepMix

codes = frame.apply(lambda column: column.factorize()[0])
model = StepMix(5, measurement="categorical", random_state=0, progress_bar=0)
labels = model.fit(codes).predict(codes)
{_WRITE}"""

EQUAL = f"""{_READ}{_SCALE}
from k_means_constrained import KMeansConstrained

size = len(rows) // 5
labels = KMeansConstrained(5, size, size + 1, n_init=1, random_state=0).fit_predict(rows)
{_WRITE}"""

BY = f"""{_READ}
import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

frame["days"] = (pd.Timestamp("2025-01-01") - pd.to_datetime(frame["date"])).dt.days
frame = frame.groupby("customer", as_index=False).agg(
    recency=("days", "min"), frequency=("invoice", "nunique"), spend=("amount", "sum")
)
rows = StandardScaler().fit_transform(np.log1p(frame[["recency", "frequency", "spend"]]))
labels = KMeans(5, random_state=0).fit_predict(rows)
{_WRITE}"""

TEXT = f"""{_READ}
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

words = TfidfVectorizer(min_df=2).fit_transform(frame["remark"])
rows = normalize(TruncatedSVD(100, random_state=0).fit_transform(words))
labels = KMeans(5, random_state=0).fit_predict(rows)
{_WRITE}"""

#: Not raced: it leaves the model and the labels that the next four scripts start from.
FIT = f"""{_READ}
import joblib
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

model = make_pipeline(StandardScaler(), KMeans(5, n_init=3, random_state=0))
frame.assign(cluster=model.fit_predict(frame)).to_csv("fitted.csv", index=False)
joblib.dump(model, "model.joblib")
"""

NAME = f"""{_READ}
frame.assign(name=frame["cluster"].map({{0: "Savers"}})).to_csv("script.csv", index=False)
"""

EXPORT = f"""{_LOAD}
scaler, kmeans = model
columns = list(zip(scaler.feature_names_in_, scaler.mean_, scaler.scale_))
distances = [
    " + ".join(f"POWER(({{v}} - {{m}}) / {{s}} - {{c}}, 2)" for (v, m, s), c in zip(columns, row))
    for row in kmeans.cluster_centers_
]
cases = " ".join(f"WHEN {{distance}} THEN {{j}}" for j, distance in enumerate(distances))
print(f"SELECT *, CASE LEAST({{', '.join(distances)}}) {{cases}} END AS cluster FROM data")
"""

COMPARE = f"""{_READ}{_LOAD}
from scipy.stats import ks_2samp

old = pd.read_csv("fitted.csv")
sizes = old["cluster"].value_counts(), pd.Series(model.predict(frame)).value_counts()
pd.concat(sizes, axis=1).to_csv("script.csv")
print(*(name for name in frame if ks_2samp(old[name], frame[name]).pvalue < 0.001))
"""

LIKE = f"""{_READ}{_LOAD}
from sklearn.cluster import KMeans

labels = KMeans(5, init=model[1].cluster_centers_).fit_predict(model[0].transform(frame))
{_WRITE}"""

FACTOR = f"""{_READ}
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

threadpool_limits(1, "blas")
users, _ = frame["user"].factorize()
items, ids = frame["item"].factorize()
model = AlternatingLeastSquares(10, random_state=0)
model.fit(csr_matrix((np.ones(len(frame), np.float32), (users, items))), show_progress=False)
model.save("als.npz")
np.save("items.npy", ids)
"""

RECOMMEND = """
import sys
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

model, ids = AlternatingLeastSquares.load("als.npz"), np.load("items.npy")
liked = csr_matrix(np.isin(ids, np.array(sys.argv[1:], int)).astype(np.float32))
print(*ids[model.recommend(0, liked, recalculate_user=True)[0]])
"""
