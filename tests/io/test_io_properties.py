"""Any bytes end in a result or an InputError, and any valid table survives each format."""

import gzip
from contextlib import suppress

import gdmkit
import numpy as np
import polars as pl
import pyreadstat
import pytest
from gdmkit.base.errors import InputError
from gdmkit.base.tables import ResultFile
from gdmkit.io.key import read_key
from gdmkit.io.layout import read_layout
from gdmkit.io.qmatrix import read_q
from gdmkit.io.result_tables import scan_result
from gdmkit.io.writing import write_table
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import NA, read

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

SAMPLES = [
    b"id,g,w,A,B\n1,x,1.5,0,1\n2,y,2,1,\n3,x,1,1,0\n",
    b"id,item,response,g,w\n1,A,0,x,1\n1,B,1,x,1\n2,A,1,y,2\n",
    b"item,s,t\nA,1,0\nB,0,1\n",
    b"item,option,score\nA,a,1\nB,b,2\n",
    b"item,key\nA,a|b\nB,1\n",
    b"name,start,width,decimals\nid,1,2,\nw,3,2,1\nA1:A3,5,3,\n",
    b"0110101\n0220 10\n",
]
SCRAPS = [
    b"",
    b",",
    b";",
    b"\t",
    b"|",
    b'"',
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xe9",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
]
SCRAPS += [
    b"-",
    b"9",
    b"1e400",
    b"99999999999999999999",
    b":",
    b"'=",
    b"NA",
    b"id",
    b"A",
    b"\x1f\x8b",
    b"PAR1",
]


@st.composite
def damaged(draw, samples):
    content = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(content)))
        scrap = draw(st.sampled_from(SCRAPS) | st.binary(max_size=2))
        content = content[:at] + scrap + content[at + draw(st.integers(0, 3)) :]
    return content


any_bytes = st.binary(max_size=60) | damaged(SAMPLES) | damaged([gzip.compress(SAMPLES[0], mtime=0)])
LAYOUT = [{"name": "id", "start": 1, "width": 2}, {"name": "A1:A3", "start": 5, "width": 3}]
OPTIONS = [
    {},
    {"group": "g", "weight": "w"},
    {"frequency": "w", "items": ["A:B"], "trailing_not_reached": True},
    {"long": True, "group": "g", "weight": "w"},
    {"layouts": [LAYOUT]},
    {"key": {"A": {"1": 1}}, "known": {"A": 2, "B": 2}},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(content=any_bytes)
def test_any_bytes_as_responses(folder, content):
    (path := folder / "any").write_bytes(content)
    for options in OPTIONS:
        with suppress(InputError):
            found = read(path, **options)
            assert found.matrix.shape == (len(found.ids), len(found.items))
            assert ((found.matrix < found.categories) | (found.matrix == NA)).all()


@seeded
@given(content=any_bytes)
def test_any_bytes_as_q_key_or_layout(folder, content):
    (path := folder / "any").write_bytes(content)
    (fixed := folder / "fixed").write_bytes(SAMPLES[-1])
    with suppress(InputError):
        q = read_q(path)
        assert np.isfinite(q.entries).all() and q.entries.shape[1] == len(q.skills)
        read(pl.DataFrame({"A": [0, 1], "B": [1, 0]}), q=path)
    with suppress(InputError):
        read(pl.DataFrame({"A": ["a", "c"], "B": ["b", "1"]}), key=read_key(path))
    with suppress(InputError):
        read(fixed, layouts=[read_layout(path)])


WHOLE = {
    "responses": b"id,g,w,A,B,C\n1,x,1.5,a,1,0\n2,y,2,b,,1\n3,x,1,a,0,2\n4,y,1,c,1,1\n",
    "q": b"item,s,t\nA,1,0\nB,0,1\nC,1,1\n",
    "key": b"item,key\nA,a\n",
}


@settings(seeded, max_examples=60)
@given(data=st.data(), role=st.sampled_from(sorted(WHOLE)), model=st.sampled_from(["gdm", "gpcm"]))
def test_what_passes_the_reader_is_checked_and_fitted(folder, data, role, model):
    for name, content in (WHOLE | {role: data.draw(damaged([WHOLE[role]]))}).items():
        (folder / name).write_bytes(content)
    options = {name: folder / name for name in WHOLE} | {"group": "g", "weight": "w", "model": model}
    options |= {"levels": "-1,0,1", "max_iterations": 5, "threads": 1}
    try:
        found = gdmkit.check(**options)
    except InputError:
        return
    assert gdmkit.fit(**options).summary.examinees == found.summary.examinees > 0


@pytest.mark.parametrize("form", ["parquet", "xlsx", "sav"])
def test_damaged_binary_files(folder, form):
    path = folder / f"damaged.{form}"
    WRITERS[form](pl.DataFrame({"id": ["a", "b"], "A": [0, 1]}), path)
    whole, random = path.read_bytes(), np.random.default_rng(1)
    for at in random.integers(4, len(whole), 30):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(content)
            with suppress(InputError):
                found = read(path)
                assert len(found.matrix) == len(found.ids)


words = st.text("abÉß09 ,;|\"'\n=-@.", min_size=1, max_size=6).filter(
    lambda s: s == s.strip() and s[0] != "'"
)


@st.composite
def tables(draw):
    ids = draw(st.lists(words, min_size=1, max_size=6))
    cells = st.lists(st.none() | st.integers(0, 9), min_size=len(ids), max_size=len(ids))
    weights = draw(st.lists(st.floats(1e-3, 1e6), min_size=len(ids), max_size=len(ids)))
    items = {
        f"I{item + 1}": pl.Series(draw(cells), dtype=pl.Int64) for item in range(draw(st.integers(1, 4)))
    }
    return pl.DataFrame({"id": ids, "w": weights, **items})


def write_excel(frame, path):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([frame.columns, *frame.rows()]):
            sheet.write_row(row, 0, cells)


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "european": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True, null_value="NA"),
    "utf-16": lambda frame, path: path.write_bytes(frame.write_csv(separator="\t").encode("utf-16")),
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": write_excel,
    "sav": pyreadstat.write_sav,
}


def assert_same(found, frame):
    assert found.scores == frame.drop("id", "w").fill_null(NA).to_numpy().tolist()
    assert found.ids.to_list() == frame["id"].to_list()
    assert found.weights == pytest.approx(frame["w"].to_numpy(), rel=1e-15)  # Excel keeps 16 digits.


@settings(seeded, max_examples=25)
@given(frame=tables())
def test_any_table_survives_each_format(folder, frame):
    options = {"known": dict.fromkeys(frame.columns[2:], 10), "weight": "w"}
    for form, write in WRITERS.items():
        write(frame, folder / form)
        assert_same(read(folder / form, **options), frame)
    frame = frame.with_columns(
        pl.format("{}#{}", pl.col("id").str.replace_all("\n", ""), pl.int_range(pl.len()))
    )
    frame.unpivot(index=["id", "w"], variable_name="item", value_name="response").write_csv(folder / "long")
    assert_same(read(folder / "long", long=True, **options), frame)
    lines = [
        f"{name:8}{weight!r:24}" + "".join(" " if s is None else str(s) for s in row)
        for name, weight, *row in frame.rows()
    ]
    (folder / "fixed").write_text("".join(f"{line.rstrip()}\n" for line in lines), "utf-8")
    fields = [("id", 1, 8), ("w", 9, 24), (f"I1:I{frame.width - 2}", 33, 1)]
    layout = read_layout(pl.DataFrame(fields, schema=["name", "start", "width"], orient="row"))
    assert_same(read(folder / "fixed", layouts=[layout], **options), frame)


@settings(seeded, max_examples=25)
@given(frame=tables(), name=words)
def test_any_result_is_read_back(folder, frame, name):
    frame = frame.select("id", pl.col("w").alias(name))
    for path in (folder / "result.csv", folder / "result.parquet"):
        write_table(frame.iter_slices(2), path)
        assert scan_result(ResultFile(path.name, (), {"id": str, name: float}), path).collect().equals(frame)
