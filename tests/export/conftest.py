import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import psycopg
import pyarrow as pa
import pytest

from torchlin.export import to_onnx, to_sql


@pytest.fixture(scope="session")
def postgres():
    """A server of our own, which listens only on a socket in its folder."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    if found is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            subprocess.run(
                [found, "-s", "-D", f"{folder}/data", *arguments], check=True, user=user, cwd=folder
            )

        control("init", "-o", "-U test -A trust -E UTF8 --no-locale --no-sync")
        control("start", "-l", f"{folder}/log", "-o", f"-c listen_addresses= -k {folder} -c fsync=off")
        try:
            with psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True) as connection:
                yield connection
        finally:
            control("stop", "-m", "immediate")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def result(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[own[0] for own in cursor.description])


def in_database(request, dialect, query, table, name, text="TEXT"):
    if dialect == "duckdb":
        with duckdb.connect() as connection:
            connection.register("given", table)
            connection.execute(f"CREATE TABLE {quoted(name)} AS FROM given")
            for field in table.schema if text != "TEXT" else []:
                if field.type in (pa.string(), pa.large_string()):
                    connection.execute(f"ALTER TABLE {quoted(name)} ALTER {quoted(field.name)} TYPE {text}")
            return result(connection.execute(query))
    kinds = {"double": "DOUBLE PRECISION", "int64": "BIGINT", "bool": "BOOLEAN", "timestamp[us]": "TIMESTAMP"}
    columns = ", ".join(f"{quoted(field.name)} {kinds.get(str(field.type), text)}" for field in table.schema)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    create = f"CREATE TEMP TABLE {quoted(name)} ({columns})"
    if dialect == "sqlite":
        rows = [[str(cell) if hasattr(cell, "year") else cell for cell in row] for row in rows]
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(create)
            connection.executemany(
                f"INSERT INTO {quoted(name)} VALUES ({','.join('?' * table.num_columns)})", rows
            )
            return result(connection.execute(query))
    connection = request.getfixturevalue("postgres")
    with connection.transaction(force_rollback=True):
        connection.execute(create)
        with connection.cursor().copy(f"COPY {quoted(name)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        return result(connection.execute(query))


def joined(entries, separator):
    return separator.join("" if entry is None else str(entry) for entry in entries) or separator


@pytest.fixture
def queried(request):
    return partial(in_database, request)


def in_onnxruntime(content, frame):
    session, feed = onnxruntime.InferenceSession(content), {}
    separators = json.loads(session.get_modelmeta().custom_metadata_map["separators"])
    for own in session.get_inputs():
        column = frame[own.name]
        if mark := separators.get(own.name):
            column = [joined(cell, mark) if isinstance(cell, list) else cell for cell in column]
        if own.type == "tensor(string)":
            feed[own.name] = np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
        else:
            dated = column.dtype.kind == "M"
            feed[own.name] = np.array(
                (column - np.datetime64(0, "us")).dt.total_seconds() if dated else column, float
            )
    return pd.DataFrame(
        dict(zip([own.name for own in session.get_outputs()], session.run(None, feed), strict=True))
    )


@pytest.fixture(params=["onnx", "sqlite", "duckdb", "postgresql"])
def target(request):
    return request.param


@pytest.fixture
def served(request, target):
    """What the real system gives for a frame."""

    def run(model, frame, name="rows", **more):
        if target == "onnx":
            return in_onnxruntime(to_onnx(model), frame)
        table = pa.Table.from_pandas(frame.assign(place=np.arange(len(frame))), preserve_index=False)
        table = pa.table(
            [own.cast(pa.string()) if pa.types.is_dictionary(own.type) else own for own in table.columns],
            table.column_names,
        )
        found = in_database(
            request, target, to_sql(model, quoted(name), target, ["place"]), table, name, **more
        )
        return found.sort_values("place", ignore_index=True).drop(columns="place")

    return run
