"""The query as a whole: its columns, names as text, its limits, and the command."""

import numpy as np
import polars as pl
import pytest
import sqlglot

import shoal
from shoal.cli import run
from shoal.core.errors import InputError
from shoal.sql import search
from shoal.sql.dialects import DIALECTS

ROWS = pl.DataFrame(
    {
        "id": [f"c{n}" for n in range(12)],
        "Annual Income": [10, 11, 12, 13, 14, 15, 16, 90, 91, 92, 93, None],
        "age": [20, 22, 21, 23, 20, 24, 22, 60, 61, 63, 62, 64],
    }
)
LABELS = [0] * 7 + [1] * 5
AWKWARD = ["it's", 'say "hi"', "back\\", "two\nlines", "`tick`", "*/ -- ;", "{0} %s $1 :a ?", "é€"]


@pytest.fixture(scope="module")
def model():
    return shoal.cluster(ROWS, 2, "kmeans")


def test_it_is_one_select_of_all_columns_and_the_group(database, model):
    query = model.to_sql('"data"', database.dialect)
    [tree] = sqlglot.parse(query, database.dialect)
    assert isinstance(tree, sqlglot.exp.Select)
    database.load(pl.concat([ROWS, ROWS]))  # Equal rows stay.
    expected = [(name, 2 * ROWS[name].to_list()) for name in ROWS.columns]
    assert database.run(query) == [*expected, ("cluster", 2 * LABELS)]
    database.load(ROWS.clear())
    assert database.run(query)[-1] == ("cluster", [])


def test_it_can_be_filtered_as_a_subquery(database, model):
    database.load(ROWS)
    cluster = DIALECTS[database.dialect].identifier("cluster")
    query = (
        f"""SELECT * FROM ({model.to_sql('"data"', database.dialect)}) AS q WHERE {cluster} = 1"""
    )
    assert dict(database.run(query))["id"] == ROWS["id"][7:].to_list()


def test_the_users_names_follow_the_group(database, model):
    name = "Joe's \"best\" \\ '; -- {0} é"
    named = model.named({1: name})
    database.load(pl.concat([ROWS, ROWS.clear(1)]))
    *_, groups, names = database.run(named.to_sql('"data"', database.dialect))
    assert groups == ("cluster", [*LABELS, -1])
    assert names == ("cluster_name", [model.names[0]] * 7 + [name] * 5 + [None])


def test_names_and_values_stay_text(database, agrees):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({f"a{name}z": rng.choice(AWKWARD, 60) for name in AWKWARD})
    rows = rows.with_columns(shoal_x1=rng.random(60), t=rng.random(60), value=rng.random(60))
    model = shoal.cluster(rows, 4, "kmeans", columns=rows.columns)
    assert len(set(agrees(model, rows))) == 4
    for text in AWKWARD:
        literal = DIALECTS[database.dialect].text(text)
        assert database.run(f"SELECT 0 AS n, {literal} AS one") == [("one", [text])]


def test_postgresql_may_take_backslashes_as_escapes(postgres):
    postgres.connection.execute("SET standard_conforming_strings = off")
    try:
        literal = DIALECTS["postgres"].text("a\\' b\\")
        assert postgres.run(f"SELECT 0, {literal} AS one") == [("one", ["a\\' b\\"])]
    finally:
        postgres.connection.execute("RESET standard_conforming_strings")


def test_a_table_in_a_schema(database, model):
    is_sqlite = database.dialect == "sqlite"
    database.connection.execute(
        "ATTACH ':memory:' AS sales" if is_sqlite else "CREATE SCHEMA sales"
    )
    database.load(ROWS, 'sales."My ""big"" one; --"')
    query = model.to_sql('Sales.My "big" one; --', database.dialect)
    assert database.run(query)[-1] == ("cluster", LABELS)


@pytest.mark.parametrize(
    ("dialect", "name", "written"),
    [
        ("postgres", "Sales.Customers", '"sales"."customers"'),
        ("postgres", 'sales."Customers.2024"', '"sales"."Customers.2024"'),
        ("snowflake", 'db.public."low"', '"DB"."PUBLIC"."low"'),
        ("bigquery", "my-project.Sales.people", "`my-project`.`Sales`.`people`"),
        ("bigquery", "`my-project.Sales.people`", "`my-project`.`Sales`.`people`"),
        ("duckdb", '"a" b', '"""a"" b"'),
    ],
)
def test_table_names(dialect, name, written):
    assert DIALECTS[dialect].table(name) == written


def test_a_table_that_has_a_cluster_column(database, model):
    rows = ROWS.with_columns(Cluster=pl.lit("old"))
    database.load(rows)
    own = shoal.cluster(rows, 2, "kmeans").to_sql('"data"', database.dialect)
    assert database.run(own)[-2:] == [("Cluster", ["old"] * 12), ("cluster_2", LABELS)]
    chosen = model.named({0: "a", 1: "b"}).to_sql('"data"', database.dialect, column="segment")
    assert database.run(chosen)[-2:] == [("segment", LABELS), ("segment_name", [*"aaaaaaabbbbb"])]
    assert database.run(model.to_sql('"data"', database.dialect))[-1][1] == LABELS


def test_columns_that_the_table_calls_otherwise(database, model):
    rows = ROWS.rename({"Annual Income": "income"})
    assert database.labels(model, rows, rename={"annual income": "income"}) == LABELS
    with pytest.raises(Exception, match="Annual Income"):
        database.labels(model, rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dialect": "oracle"}, "one of duckdb, sqlite, postgres, bigquery, snowflake"),
        ({"table": ""}, "is empty"),
        ({"table": "sales."}, "is empty"),
        ({"table": "a\0b"}, "NUL"),
        ({"table": ROWS}, "by its name"),
        ({"column": " "}, "needs a name"),
        ({"rename": {"height": "h"}}, 'no column "height"'),
        ({"rename": {"age": ""}}, "must be a text"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.to_sql(**{"table": "data"} | arguments)


def test_more_terms_than_an_expression_may_be_deep(real_database):
    codes = np.arange(1100) % 550
    rows = pl.DataFrame({"a": [f"a{n}" for n in codes], "b": [f"b{n}" for n in codes]})
    rows = rows.with_columns(size=codes % 2 * 10.5)
    model = shoal.cluster(rows, 2, "kmeans", columns="a,b,size", scale="none")
    assert model._predictor.preparation.width > 1000
    assert real_database.labels(model, rows[:20]) == model.predict(rows[:20]).tolist()


def test_more_groups_than_a_function_takes_arguments(real_database):
    rows = np.random.default_rng(0).normal(size=(600, 2))
    for method, options in (("kmeans", {}), ("gaussian", {"covariance_type": "spherical"})):
        model = shoal.cluster(rows, 130, method, max_iter=300, **options)
        labels = real_database.labels(model, pl.DataFrame(rows, ["x0", "x1"]))
        assert labels == model.predict(rows).tolist()
        assert len(set(labels)) > 127


def test_limits(monkeypatch, blobs):
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="1,601 prepared columns"):
        shoal.cluster(rng.random((6, 1601)), 2, "kmeans").to_sql("data")
    with pytest.raises(InputError, match="values for each row at once"):
        shoal.cluster(rng.random((6, 900)), 2, "kmeans").to_sql("data")
    with pytest.raises(InputError, match="limit for BigQuery is 1,000,000"):
        shoal.cluster(rng.random((1000, 60)), 2, "ward").to_sql("data", "bigquery")
    monkeypatch.setattr(search, "MOST_POINTS", 299)
    with pytest.raises(InputError, match="300 points"):
        shoal.cluster(blobs, 3, "ward").to_sql("data")
    monkeypatch.setattr(search, "MOST_TERMS", 8)
    with pytest.raises(InputError, match="9 terms"):
        shoal.cluster(blobs, 3, "gaussian").to_sql("data")


def command(capsys, *words):
    with pytest.raises(SystemExit) as end:
        run(["export", *map(str, words)])
    return end.value.code, *capsys.readouterr()


def test_the_command(model, tmp_path, capsys):
    model.save(tmp_path / "model.shoal")
    assert command(capsys, tmp_path, "--sql", "SQLite")[:2] == (
        0,
        model.to_sql("data", "sqlite") + ";\n",
    )
    words = "--sql", "postgresql", "--table", "a.b", "--column", "c", "--rename", "age=years"
    expected = model.to_sql("a.b", "postgres", column="c", rename={"age": "years"})
    assert command(capsys, tmp_path, *words)[1] == expected + ";\n"
    status, printed, said = command(capsys, tmp_path, "--sql", "duckdb", "--rename", "age")
    assert (status, printed) == (2, "")
    assert "two names" in said


def test_the_command_refuses_factors(request, capsys):
    factors = request.path.parents[1] / "storage" / "format-1" / "ratings.shoal"
    assert "holds factors" in command(capsys, factors, "--sql", "duckdb")[2]
