"""Each result goes to its own examinee, and nobody is lost or counted twice."""

import gzip
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.io.sources import expand_sources

from tests.support.files import NA, read, refusal, run, says, small_test
from tests.support.workbooks import rows_of, write_book

RESPONSES, Q = small_test(60)
SCORES = RESPONSES.drop("id")
QUICK = {"model": "dina", "se": False, "cui": False, "starts": 1, "threads": 1}


def test_the_parts_that_polars_writes_are_read_in_their_order(tmp_path):
    SCORES.lazy().sink_parquet(pl.PartitionBy(tmp_path / "parts", max_rows_per_file=3), mkdir=True)
    assert len(list((tmp_path / "parts").iterdir())) == 20
    assert np.array_equal(read(tmp_path / "parts").matrix, SCORES.to_numpy())


@pytest.mark.parametrize(
    "names",
    [
        [f"part-{n:x}.csv" for n in range(40)],
        [f"part.{n}.csv" for n in range(0, 130, 7)],
        [*(f"{n:08x}.csv" for n in range(20)), "late.csv"],
        ["class7a.csv", "class7b.csv", "class10a.csv"],
        ["wave2-10.csv", "wave10-2.csv"],
        [f"day={day}/{n:04x}.csv" for day in (9, 10) for n in range(18)],
    ],
    ids=lambda names: names[-1],
)
def test_parts_are_in_the_order_of_their_numbers(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert expand_sources([tmp_path]) == [tmp_path / name for name in names]


def test_the_folders_of_a_partition_are_columns(tmp_path):
    for label, part in (
        ("007", RESPONSES[:20]),
        ("a%20b", RESPONSES[20:40]),
        ("__HIVE_DEFAULT_PARTITION__", RESPONSES[40:]),
    ):
        (folder := tmp_path / "year=2024" / f"school={label}").mkdir(parents=True)
        part.write_parquet(folder / "0.parquet")
    result = read(tmp_path, group="school")
    assert result.items == SCORES.columns
    groups = dict(zip(result.ids, result.groups, strict=True))
    assert [groups[f"p{n}"] for n in (0, 20, 40)] == ["007", "a b", None]


@pytest.mark.parametrize(
    "name", ["", "student_id", "StudentID", "IDSTUD", "Candidate No.", "ProlificID", "Unnamed: 0"]
)
@pytest.mark.parametrize("q", [Q, None], ids=["q", "no q"])
def test_a_column_that_is_plainly_the_id_is_the_id(save, name, q):
    ids = [str(n) for n in range(60, 0, -1)]
    text = RESPONSES.with_columns(id=pl.Series(ids)).write_csv().replace("id", f'"{name}"', 1)
    result = read(save(text), q=q)
    assert (result.ids.to_list(), result.numbered, result.items) == (ids, False, SCORES.columns)
    assert read(save(text), q=q, id=result.id_column).ids.to_list() == ids


def test_what_is_no_id(save):
    rows = pl.int_range(1, 61)
    assert read(SCORES.with_columns(school_id=rows, person=rows % 7), q=Q).numbered
    counted = SCORES.select(rows.alias("x"), pl.all()).write_csv().replace("x", '""', 1)
    assert read(save(counted)).numbered
    named = RESPONSES.select(rows.alias("x"), pl.all()).write_csv().replace("x,id", '"",student', 1)
    assert read(save(named)).ids[0] == "p0"
    says(refusal(SCORES.with_columns(student_id=rows, candidate=rows + 100), q=Q), "'candidate'", "--id")


def test_row_names_that_skip_a_row_far_down_are_ids(save, monkeypatch):
    monkeypatch.setattr("gdmkit.io.text.PIECE", 1)
    names = [*range(1, 25_000), 25_001]
    result = read(save(",A\n" + "".join(f"{name},{name % 2}\n" for name in names)))
    assert result.ids[-1] == "25001"


def test_two_files_with_no_ids_are_never_paired_and_a_sheet_says_row(here):
    gdmkit.fit(here.drop("id"), "q.csv", out="a", **QUICK)
    gdmkit.score("a", here.drop("id").reverse(), out="b", cui=False)
    result = run("compare", "a", "b", "--forms")
    assert result.exit_code == 2 and "--id" in result.stderr
    assert "row 17" in run("feedback", "b", "17").stdout.splitlines()[0]


@pytest.mark.parametrize("frame", [RESPONSES, SCORES], ids=["ids", "no ids"])
def test_a_copy_is_not_counted_twice(save, tmp_path, frame):
    first = save(frame.write_csv(), "r.csv")
    frame.reverse().write_csv(other := tmp_path / "other.csv")
    assert len(read(first, other).ids) == 120
    frame.write_parquet(tmp_path / "r.parquet")
    copies = save(frame.write_csv(), "r (1).csv"), save(gzip.compress(first.read_bytes()), "r.gz")
    for copy in (*copies, tmp_path / "r.parquet"):
        says(refusal(first, copy), f"{copy.name} is a copy of", "r.csv")
    empty = [save(frame[:0].write_csv(), f"empty{n}.csv") for n in range(2)]
    assert len(read(first, *empty).ids) == 60


def test_a_copy_of_a_long_file_is_named_as_one(save):
    text = RESPONSES.unpivot(index="id", variable_name="item", value_name="response").write_csv()
    says(refusal(save(text, "a.csv"), save(text, "b.csv"), long=True), "b.csv is a copy")


CLASSES = {name: rows_of(RESPONSES[20 * n : 20 * n + 20]) for n, name in enumerate(["7a", "7b", "7c"])}


@pytest.mark.parametrize("q", [Q, None], ids=["q", "no q"])
def test_a_workbook_with_a_sheet_for_each_class(tmp_path, q):
    sheets = {"About": [["Spring sitting"]], "old": rows_of(RESPONSES[:9]), **CLASSES, "Q": rows_of(Q)}
    path = write_book(tmp_path / "r.xlsx", sheets, hidden=["old"])
    result = read(path, q=q)
    assert result.ids.equals(RESPONSES["id"]) and np.array_equal(result.matrix, SCORES.to_numpy())
    assert not result.warnings and len(result.inputs) == 1
    assert read(path, q=q, worksheets=["7C", "old"]).ids.to_list() == [
        f"p{n}" for n in (*range(40, 60), *range(9))
    ]
    says(refusal(path, q=q, worksheets=["7a", "7d"]), "--worksheet names '7d'")
    says(refusal(RESPONSES, worksheets=["7a"]), "--worksheet")


def test_sheets_that_would_lose_or_repeat_examinees_are_refused(tmp_path):
    short = write_book(tmp_path / "a.xlsx", CLASSES | {"7c": rows_of(RESPONSES[40:].drop("E8"))})
    says(refusal(short, q=Q), "'7c'", "--worksheet")
    assert read(short, q=Q, worksheets=list(CLASSES)).scores[-1][-1] == NA
    says(
        refusal(write_book(tmp_path / "b.xlsx", CLASSES | {"All": rows_of(RESPONSES)}), q=Q), "also in 'All'"
    )


def test_a_models_worksheets_serve_only_a_workbook_that_has_them(tmp_path):
    path = write_book(tmp_path / "may.xlsx", CLASSES)
    model = gdmkit.fit(path, Q, worksheet=["7a", "7b"], **QUICK).model
    again = model.score(path, cui=False).summary
    assert again.rows == 40 and any("'7c'" in text for text in again.warnings)
    assert model.score(path, worksheet="", cui=False).summary.rows == 60
    assert (
        model.score(write_book(tmp_path / "june.xlsx", {"8a": rows_of(RESPONSES)}), cui=False).summary.rows
        == 60
    )


@pytest.mark.parametrize("label", ["Points possible", "MAX SCORE:", "Answer key", "KEY", "Class average"])
def test_a_row_that_is_no_examinee_is_left_out(save, label):
    header, *rows = RESPONSES.write_csv().splitlines()
    extra = label + ",2" * 8
    for lines in ([header, extra, *rows], [header, *rows, "", extra, "Total" + ",41" * 8]):
        result = read(save("\n".join(lines)))
        assert result.ids.equals(RESPONSES["id"]) and result.categories == [2] * 8
        says(result.notes, label, "left out")
    gradebook = [f"Student,{header}", f"  {label},{',2' * 8}", *(f"Doe,{row}" for row in rows)]
    assert read(save("\n".join(gradebook)), q=Q).ids.equals(RESPONSES["id"])


def test_a_pupil_called_max_stays(save):
    result = read(save("id,A\nMax,1\nAnn,0\nBo,1\n"))
    assert len(result.ids) == 3 and "Max" not in result.warnings[0]


def test_files_that_were_joined_with_their_headers(save):
    joined = RESPONSES[:30].write_csv() + RESPONSES[30:].write_csv()
    assert (
        read(save(joined), key={item: {"1": 1} for item in SCORES.columns}).scores == read(RESPONSES).scores
    )


@pytest.mark.parametrize("command", ["score", "diagnose", "survey"])
def test_a_typed_column_must_be_there_in_every_command(here, command):
    here.with_columns(g=pl.int_range(300) % 2, w=1.5).write_csv("full.csv")
    gdmkit.fit("full.csv", "q.csv", group="g", weight="w", out="m", **QUICK)
    design = ["--plausible-values", 1] if command == "survey" else []
    for option in ("--group", "--weight", "--frequency", "--id"):
        result = run(command, "m", "full.csv", option, "nowhere", "--out", "o", *design)
        assert result.exit_code == 2 and "no column 'nowhere'" in result.stderr and not Path("o").exists()
    if command == "score":
        assert run(command, "m", "r.csv", "--no-cui", "--out", "o").exit_code == 0
