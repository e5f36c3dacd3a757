"""The databases that exported queries run on, behind one interface.

BigQuery's and Snowflake's queries are parsed by SQLGlot and run on DuckDB, as it transpiles them.
"""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl
import psycopg
import sqlglot

ROW = "row number"
"""The column that `load` adds, by which results are put in order."""


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def declarations(frame, double):
    def kind(dtype):
        if dtype == pl.Boolean:
            return "BOOLEAN"
        return "BIGINT" if dtype.is_integer() else double if dtype.is_float() else "TEXT"

    return ", ".join(f"{quoted(name)} {kind(dtype)}" for name, dtype in frame.schema.items())


class Database:
    dialect = ""

    def load(self, frame, table='"data"'):
        """`table` is in SQL."""
        self.connection.execute(f"DROP TABLE IF EXISTS {table}")
        self.create(table, frame.with_row_index(ROW))

    def run(self, query):
        """The result's columns, as pairs of a name and the values."""
        cursor = self.connection.execute(query)
        names = [column[0] for column in cursor.description]
        rows = sorted(cursor.fetchall(), key=lambda row: row[0])
        return [(name, [row[place] for row in rows]) for place, name in enumerate(names)][1:]

    def labels(self, model, frame, **options):
        self.load(frame)
        return dict(self.run(model.to_sql('"data"', self.dialect, **options)))["cluster"]


class DuckDB(Database):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1, "enable_external_access": False})

    def create(self, table, frame):
        self.connection.register("given", frame.to_arrow())
        self.connection.execute(f"CREATE TABLE {table} AS SELECT * FROM given")


class Transpiled(DuckDB):
    def __init__(self, dialect):
        super().__init__()
        self.dialect = dialect

    def run(self, query):
        [tree] = sqlglot.parse(query, self.dialect)
        # Snowflake can tell the type only of a variant, and DuckDB only of what is not one.
        for variant in list(tree.find_all(sqlglot.exp.ToVariant)):
            variant.replace(variant.this)
        return super().run(tree.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE))


class SQLite(Database):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:", isolation_level=None)

    def create(self, table, frame):
        self.connection.execute(f"CREATE TABLE {table} ({declarations(frame, 'REAL')})")
        marks = ", ".join("?" * frame.width)
        self.connection.executemany(f"INSERT INTO {table} VALUES ({marks})", frame.iter_rows())


class PostgreSQL(Database):
    dialect = "postgres"

    def __init__(self, folder):
        self.connection = psycopg.connect(
            prepare_threshold=None,
            host=str(folder),
            port=5432,
            user="shoal",
            dbname="postgres",
            autocommit=True,
        )

    def create(self, table, frame):
        self.connection.execute(f"CREATE TABLE {table} ({declarations(frame, 'FLOAT8')})")
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in frame.iter_rows():
                copy.write_row(row)


def postgres_programs():
    """The folder of the server's programs, or None."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    return found[0] and Path(found[0]).parent


@contextmanager
def own_postgres(programs):
    """A server that listens only on a socket in a temporary folder."""
    user = "nobody" if os.geteuid() == 0 else None  # It won't run as root.
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [programs / program, "-D", "data", *words]
            subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "shoal", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        settings = f"-k {folder} -p 5432 -c listen_addresses= -c fsync=off"
        run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")
        try:
            database = PostgreSQL(folder)
            with database.connection:
                yield database
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")
