"""Holds what a Scorer gives against an examinee table."""

import polars as pl
from polars.testing import assert_frame_equal


def assert_scores_alike(rows, table, ids=False):
    """`rows` are the dicts of `Scorer.score`. One that was given no ID is always the first row."""
    kinds = table.schema.to_python()
    for row in rows:
        assert list(row) == table.columns
        assert all(value is None or type(value) is kinds[name] for name, value in row.items())
    ignored = [] if ids else ["id"]
    assert_frame_equal(
        pl.DataFrame(rows, table.schema).drop(ignored), table.drop(ignored), rel_tol=0, abs_tol=1e-10
    )


def assert_tables_alike(arrays, table):
    """`arrays` are those of `Scorer.score_array`."""
    assert {name: array.dtype for name, array in arrays.items()} == {
        column.name: column.to_numpy().dtype for column in table
    }
    columns = {
        name: array.tolist() if array.dtype == object else pl.Series(array, nan_to_null=True)
        for name, array in arrays.items()
    }
    given = pl.DataFrame(columns).cast(table.schema)
    assert_frame_equal(given.drop("id"), table.drop("id"), rel_tol=0, abs_tol=1e-10)
