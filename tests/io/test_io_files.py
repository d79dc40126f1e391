"""Files as people save them give the same result as a clean one."""

import gzip
import hashlib
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from gdmkit.io import text
from gdmkit.io.key import read_key
from gdmkit.io.layout import read_layout
from gdmkit.io.sources import expand_sources

from tests.support.files import NA, read, refusal, says

CLEAN = "id,weight,A,B,C\nJosé,1.5,1,0,2\n007,2,0,,1\nMüller,0.25,1,1,0\n"
SCORES = [[1, 0, 2], [0, NA, 1], [1, 1, 0]]
Q = pl.DataFrame({"item": ["A", "B", "C"], "s": [1, 1, 1]})


def each_cell(form):
    return "".join(",".join(map(form, line.split(","))) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "quoted": each_cell('"{}"'.format),
    "spaces": each_cell(" {} ".format),
    "spaces around quotes": each_cell(' "{}" '.format),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "blank rows": CLEAN.replace("007", ",,,,\n007") + ",,,,\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing columns in rows": CLEAN.replace("\n", ",\n").replace("C,", "C"),
    "trailing columns in header": CLEAN.replace("C\n", "C,,\n"),
    "title": "Spring sitting; form 2, final\n\n" + CLEAN,
    "padded title": "Spring sitting,,,,\nExported,today,,,\n,,,,\n" + CLEAN,
    "title with an open quote": '"Spring sitting\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal scores": CLEAN.replace(",1,0,2", ',1.0,"0,0",2.00'),
    "truth values": CLEAN.replace(",1,0,2", ",TRUE,false,2"),
    "row names": '"",' + CLEAN.replace("\n", '\n"1",', 3),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("na", "NA", "N/A", "NaN", ".", " ")
    },
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("q", [Q, None], ids=["q", "no q"])
def test_saved_forms_read_as_the_clean_file(save, form, q):
    found = read(save(SAVED[form]), q=q, weight="weight")
    assert (found.items, found.scores) == (["A", "B", "C"], SCORES)
    assert found.ids.to_list() == ["José", "007", "Müller"]
    assert found.weights.tolist() == [1.5, 2, 0.25]
    assert found.warnings == []


def test_an_accent_far_down_decides_the_encoding(save):
    rows = "id,A\n" + "a-rather-long-examinee-name,0\n" * 50_000 + "Zoë,1\n"
    for encoding in ("cp1252", "utf-8"):
        assert read(save(rows.encode(encoding))).ids[-1] == "Zoë"


def test_quotation_marks_inside_cells(save):
    found = read(save('id,A\n"a"" , b" ,1\n5" tall,0\n "c, d",1\n'))
    assert found.ids.to_list() == ['a" , b', '5" tall', "c, d"]


def test_pieces_keep_rows_and_their_numbers(save, monkeypatch):
    monkeypatch.setattr(text, "PIECE", 1)
    rows = [f'{n},"line one\nline, two",{n % 2}' if n % 400 == 0 else f"{n},x,{n % 2}" for n in range(2000)]
    content = "id,note,A\n" + "\n".join(rows) + "\n"
    found = read(save(content), items=["A"])
    assert found.ids.to_list() == [str(n) for n in range(2000)]
    assert found.scores == [[n % 2] for n in range(2000)]
    says(refusal(save(content + "z,x,?\n"), items=["A"]), "row 2007, column 'A'")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("3,1\n", ["row 4", "too few fields"]),
        ("3,1,0,1\n", ["row 4", "too many fields"]),
        ("3,,1,\n", ["row 4", "too many fields"]),
        ("3,1\n4,1,0,1\n", ["row 4: too few", "row 5: too many"]),
        ('"Doe, J",1\n', ["row 4", "too few fields"]),
        ('3,1,"0\n4,1,0\n', ["row 4", "quoted cell"]),
    ],
)
def test_a_row_with_the_wrong_fields_is_refused_even_in_an_unused_column(save, rows, words):
    says(refusal(save("id,A,B\n1,0,1\n2,1,0\n" + rows), items=["A"]), "responses.csv", *words)


def test_two_columns_of_one_name(save):
    says(refusal(save("id,A,B,a \n1,0,1,1\n")), "two columns are named 'a'", "columns 2 and 4")
    says(refusal(pd.DataFrame([[0, 1]], columns=["A", "A"])), "two columns are named 'A'")
    says(refusal(save("1,0,1,1\n2,1,1,0\n")), "header seems to be missing")


def test_sources_that_are_no_table(save, tmp_path):
    save(CLEAN)
    says(refusal(tmp_path / "response.csv"), "no such file", "'responses.csv'")
    says(refusal(save("")), "is empty")
    says(refusal(save("id,A,B\n")), "no rows")
    says(refusal(save(b"\x00\x01\x02")), "is not text")
    says(refusal(save("id,A\nx\0,1\n")), "row 2", "NUL")
    says(refusal(save(gzip.compress(CLEAN.encode())[:-9])), "cannot be read as gzip")
    says(refusal(save(b"PAR1\x15\x00 cut short")), "cannot be read as Parquet")
    says(refusal(np.zeros((3, 3, 3))), "two-dimensional")
    says(refusal(save(CLEAN), save(CLEAN)), "given twice")


@pytest.mark.parametrize(
    "kind",
    [pl.Int8, pl.UInt64, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Decimal(5, 2), pl.Categorical],
)
def test_parquet_of_any_type(tmp_path, kind):
    frame = pl.DataFrame({"A": [1, 0, None], "B": [0, 1, 1]})
    frame = frame.cast(pl.String) if kind == pl.Categorical else frame
    frame.cast(kind).write_parquet(tmp_path / "f[1].parquet")
    assert read(tmp_path / "f[1].parquet").scores == [[1, 0], [0, 1], [NA, 1]]


def test_frames_and_arrays():
    expected = [[1, 0, 2], [0, NA, 1], [1, 1, 0]]
    array = np.array([[1, 0, 2], [0, np.nan, 1], [1, 1, 0]])
    frame = pd.DataFrame(array, columns=["A", "B", "C"])
    objects = np.array([[1, "0", 2.0], [False, None, 1], [1, 1, 0]], dtype=object)
    masked = np.ma.masked_equal(np.array(expected), NA)
    for source in (array, objects, masked, frame, frame.astype("Int64"), pl.LazyFrame(array, list("ABC"))):
        found = read(source, q=Q)
        assert (found.items, found.scores) == (["A", "B", "C"], expected)
    assert read(frame.set_axis(["x", "y", "z"]), q=Q).ids.to_list() == ["x", "y", "z"]
    assert np.isnan(array[1, 1]) and array[0, 2] == 2


def test_the_callers_frame_is_left_as_it_was():
    frame = pl.DataFrame({"A": [0, 1, 1]}, schema={"A": pl.Int16})
    assert read(frame).scores == [[0], [1], [1]]
    assert frame.to_dict(as_series=False) == {"A": [0, 1, 1]}


def test_excel_with_a_title_a_cover_sheet_and_late_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        book.add_worksheet("Read me").write(0, 0, "About this export")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 0, "Spring sitting")
        sheet.write_row(3, 0, ["id", "weight", "A", "B", "C"])
        for row in range(1200):
            sheet.write_row(4 + row, 0, [10040000010201 + row, 1 / 3, row % 2, True, 0])
        sheet.write_row(1204, 0, ["007", 2, "n/a", 0, "x"])
    found = read(tmp_path / "r.xlsx", q=Q, weight="weight", missing=["x"])
    assert found.scores[-2:] == [[1, 1, 0], [NA, 0, NA]]
    assert (found.ids[0], found.ids[-1]) == ("10040000010201", "007")
    assert found.weights[0] == pytest.approx(1 / 3, rel=1e-15)
    says(refusal(tmp_path / "r.xlsx", q=Q), "row 1205, column 'C'", "'x'")


def test_spss_declared_missing_values(tmp_path):
    frame = pd.DataFrame({"id": [1.0, 2, 3], "g": [1.0, 2, 9], "A": [1.0, 9, 0], "B": [97.0, 0, 1]})
    missing = {"A": [9], "B": [{"lo": 96, "hi": 99}], "g": [9]}
    pyreadstat.write_sav(frame, tmp_path / "r.sav", missing_ranges=missing)
    found = read(tmp_path / "r.sav", group="g")
    assert found.scores == [[1, NA], [NA, 0], [0, 1]]
    assert (found.ids.to_list(), found.groups.to_list()) == (["1", "2", "3"], ["1", "2", None])
    # A declared code that the user gives a meaning keeps it.
    assert read(tmp_path / "r.sav", group="g", omitted=["9"]).scores == [[1, NA], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("module", "start", "extra"), [("fastexcel", b"PK\x03\x04", "excel"), ("pyreadstat", b"$FL2", "stat")]
)
def test_a_missing_extra_gives_the_install_command(save, monkeypatch, module, start, extra):
    monkeypatch.setitem(sys.modules, module, None)
    says(refusal(save(start)), f"pip install 'gdmkit[{extra}]'")


def test_several_files_and_a_folder_of_parts(save, tmp_path):
    first, second = save("id,A,B\n1,1,0\n", "a.csv"), save("c;ID;b\n1;2;1\n0;3;0\n", "b.csv")
    found = read(first, second, q=Q)
    assert found.scores == [[1, 0, NA], [NA, 1, 1], [NA, 0, 0]]
    says(found.notes, "b.csv", "'A'", "not given")
    assert [record.sha256 for record in found.inputs] == [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in (first, second)
    ]
    (parts := tmp_path / "parts").mkdir()
    (parts / "_SUCCESS").touch()
    pl.DataFrame({"B": [1], "A": [0]}).write_parquet(parts / "part-10.parquet")
    pl.DataFrame({"A": [1.0], "B": [False]}).write_parquet(parts / "part-2.parquet")
    assert [path.name for path in expand_sources([parts])] == ["part-2.parquet", "part-10.parquet"]
    assert read(parts).scores == [[1, 0], [0, 1]]
    says(refusal(first, save("id,X\n1,1\n", "c.csv"), items=["A"]), "c.csv has none of the items")
    says(refusal(first, save("A,B\n1,1\n", "c.csv")), "c.csv has no column 'id'")


def test_responses_read_the_same_in_every_form(simulated, save, tmp_path):
    path, q = simulated("language")
    frame = pl.read_csv(path)
    scores = frame.drop("id").to_numpy()
    frame.write_parquet(tmp_path / "r.parquet")
    frame.write_excel(tmp_path / "r.xlsx")
    pyreadstat.write_sav(pd.read_csv(path), tmp_path / "r.sav")
    frame.unpivot(index="id", variable_name="item", value_name="response").write_csv(tmp_path / "long.csv")
    right = np.arange(28) % 4
    wrong = (right + np.random.default_rng(1).integers(1, 4, scores.shape)) % 4
    options = np.array(list("ABCD"))[np.where(scores == 1, right, wrong)]
    key = read_key(
        save("item,key\n" + "".join(f"E{j + 1},{'ABCD'[k]}\n" for j, k in enumerate(right)), "key.csv")
    )
    layouts = [read_layout(save("name,start,width\nid,1,5\nE1:E28,6,28\n", "layout.csv"))]

    def fixed(cells, name):
        return save("".join(f"{n + 1:5}{''.join(map(str, row))}\n" for n, row in enumerate(cells)), name)

    for source, coding in [
        (path, {}),
        (tmp_path / "r.parquet", {}),
        (tmp_path / "r.xlsx", {}),
        (tmp_path / "r.sav", {}),
        (tmp_path / "long.csv", {"long": True}),
        (fixed(scores, "r.dat"), {"layouts": layouts}),
        (fixed(options, "raw.dat"), {"layouts": layouts, "key": key}),
        (pl.DataFrame(options, schema=frame.columns[1:]), {"key": key}),
    ]:
        found = read(source, q=q, **coding)
        assert np.array_equal(found.matrix, scores), source
        assert (found.items, found.categories, found.warnings) == (frame.columns[1:], [2] * 28, [])
        assert found.ids.to_list() == frame["id"].cast(pl.String).to_list()


def test_booklets_weights_and_empty_rows(simulated):
    path, q = simulated("booklets")
    found = read(path, q=q, weight="weight", carry=["jk_zone:jk_rep"])
    frame = pl.read_csv(path)
    assert np.array_equal(found.matrix, frame[found.items].fill_null(NA).to_numpy())
    assert found.carried.equals(frame["jk_zone", "jk_rep"].cast(pl.Float64))
    assert found.ignored_columns == ["booklet", "female"]
    survey = read(simulated("questionnaire")[0], group="group", weight="weight")
    assert ((survey.answered == 0).sum(), survey.groups.n_unique()) == (20, 3)
