"""Each result file is declared once, and what is written, read back and documented follows that."""

import re
from pathlib import Path

import gdmkit
import polars as pl
import pytest
from gdmkit.base import tables
from gdmkit.io.result_tables import read_result, write_batches
from polars.testing import assert_frame_equal

from tests.support.files import small_test

PAGES = [page.read_text("utf-8") for page in (Path(__file__).resolve().parents[2] / "docs").glob("*.md")]


@pytest.mark.parametrize("file", tables.FILES, ids=lambda file: file.name)
def test_a_page_of_the_manual_has_the_file_with_all_its_columns(file):
    names = [file.name, *(name.replace("<n>", "1") for name in file.schema if name != "<skill>")]

    def lacking(page):
        written = set(re.split(r"[,\s]+", " ".join(re.findall(r"`([^`\n]+)`", page))))
        return [name for name in names if name not in written]

    assert min((lacking(page) for page in PAGES if file.name in page), key=len) == []


def test_tables_are_read_back_as_they_were_whatever_the_names_look_like(tmp_path):
    responses, q = small_test()
    numbers = {name: str(number) for number, name in enumerate(q["item"], 1)}
    responses = responses.rename(numbers).with_columns(school=pl.int_range(pl.len()) % 2)
    q = q.with_columns(pl.col("item").replace(numbers)).rename({"A": "3.1", "B": "3.2"})
    fit = gdmkit.fit(responses, q, group="school", starts=1, se=False, cui=False, out=tmp_path)
    results = {"fit": fit, "diagnose": gdmkit.diagnose(tmp_path, responses, out=tmp_path)}
    for command, result in results.items():
        for file in tables.files_of(command):
            assert not file.always or (tmp_path / file.name).is_file()
            if file.columns and (tmp_path / file.name).is_file():
                assert_frame_equal(
                    read_result(file, tmp_path), getattr(result, file.stem), check_dtypes=False
                )
    assert "3.1" in gdmkit.report(tmp_path).read_text("utf-8")
    assert gdmkit.feedback(tmp_path, "p17").skills["skill"].to_list() == ["3.1", "3.2"]


def test_a_column_that_is_not_declared_is_a_fault_of_ours(tmp_path):
    rows = pl.DataFrame({"id": ["a"], "group": "all", "status": "ok", "new": 1})
    with pytest.raises(TypeError, match="'new' of examinees"):
        write_batches(tables.EXAMINEES, [rows], tmp_path / "examinees.csv")
