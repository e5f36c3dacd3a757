import os
import warnings

import pytest
from databases import DuckDB, SQLite, Transpiled, own_postgres, postgres_programs

from shoal.sql.dialects import DIALECTS


@pytest.fixture(scope="session")
def postgres():
    if not (programs := postgres_programs()):
        stop = pytest.fail if os.environ.get("SHOAL_TEST_POSTGRES") else pytest.skip
        stop("PostgreSQL's server is not installed; Debian's package is postgresql")
    with own_postgres(programs) as database:
        yield database


def connect(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    makers = {"duckdb": DuckDB, "sqlite": SQLite}
    return makers[request.param]() if request.param in makers else Transpiled(request.param)


@pytest.fixture(scope="session", params=DIALECTS)
def database(request):
    return connect(request)


@pytest.fixture(scope="session", params=["duckdb", "sqlite", "postgres"])
def real_database(request):
    return connect(request)


@pytest.fixture
def agrees(database):
    """Checks that the query gives a frame's rows `predict`'s labels, and returns those."""

    def check(model, frame):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The rows are meant to have unusable cells.
            expected = model.predict(frame).tolist()
        assert database.labels(model, frame) == expected
        return expected

    return check
