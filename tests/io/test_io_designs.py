"""Q-matrices, the choice of items, fixed-width layouts and long files."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gdmkit.base.errors import InputError
from gdmkit.base.findings import warnings_of
from gdmkit.io.layout import read_layout
from gdmkit.io.qmatrix import read_q
from gdmkit.io.tables import read_sheet

from tests.support.files import NA, read, refusal, says

RESPONSES = "id,age,A,B,C\n1,14,1,0,0\n2,15,0,1,0\n3,15,0,1,1\n"
ENTRIES = [[1, 0], [0, 1], [1, 1]]


def complaint(reader, *arguments):
    with pytest.raises(InputError) as caught:
        reader(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        "item,add,carry\nA,1,0\nB,0,1\nC,1,1\n",
        "Aufgabe;add;carry\nA;1,0;\nB;;1\n;;\nC;TRUE;1\n",
        '"","add","carry"\n"A",1,0\n"B",0,1\n"C",1,1\n',
        '"","item","add","carry"\n"1","A",1,0\n"2","B",0,1\n"3","C",1,1\n',
        "Q-matrix, version 2\n\nitem,add,carry,,\n A ,1,0,,\nB,0,1,,\nC,1,1,,\n",
    ],
)
def test_q_as_people_save_it(save, content):
    q = read_q(save(content, "q.csv"))
    assert (q.items, q.skills, q.entries.tolist()) == (["A", "B", "C"], ["add", "carry"], ENTRIES)


def test_q_with_further_columns_says_which_are_no_skills(save):
    q = save("no,add,item,carry,remarks\n1,1,A,0,\n2,0,B,1,checked\n3,1,C,1,\n", "q.csv")
    assert (read_q(q).items, read_q(q).entries.tolist()) == (["A", "B", "C"], ENTRIES)
    says(read(save(RESPONSES), q=q).notes, "not taken for skills", "'no', 'remarks'")


def test_q_from_frames_and_with_real_entries(save):
    q = read_q(pd.DataFrame(ENTRIES, index=["A", "B", "C"], columns=["add", "carry"]))
    assert (q.items, q.skills, q.entries.tolist()) == (["A", "B", "C"], ["add", "carry"], ENTRIES)
    assert read_q(save("item;s\nA;0,5\nB;2\n")).entries.tolist() == [[0.5], [2]]
    assert read_q(save("item,s\n101,1\n102,1\n")).items == ["101", "102"]


def test_q_with_no_names_is_matched_by_position(save):
    sources = [
        np.array(ENTRIES),
        save("a,b\n1,0\n0,1\n1,1\n", "q.csv"),
        save(",a,b\n1,1,0\n2,0,1\n3,1,1\n", "r.csv"),
    ]
    for q in sources:
        found = read(save(RESPONSES), q=q, items=["A:C"])
        assert (read_q(q).entries.tolist(), found.items, found.q_rows) == (
            ENTRIES,
            ["A", "B", "C"],
            [0, 1, 2],
        )
        says(found.notes, "by position")
    says(refusal(save(RESPONSES), q=sources[0]), "3 rows", "4 item columns", "--items")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("item,s,t\nA,x,0\nB,1,NA\n", ["row 2, column 's': 'x'", "row 3, column 't': 'NA'"]),
        ("item,s\nA,-1\n", ["'-1' is not an entry"]),
        ("item,s\nA,1\na,1\n", ["row 3", "also in row 2"]),
        ("item,s,t\nA,1,1\n,1,0\n", ["row 3", "no name"]),
        ("item,s,S\nA,1,1\n", ["two columns"]),
        ("item\nA\n", ["no skill"]),
    ],
)
def test_faulty_q(save, content, words):
    says(complaint(read_q, save(content, "q.csv")), "q.csv", *words)


def test_items_take_the_order_and_spelling_of_q(save):
    q = save("item,s\nc ,1\na,1\nb,1\n", "q.csv")
    found = read(save(RESPONSES), q=q)
    assert (found.items, found.scores[0], found.ignored_columns) == (["c", "a", "b"], [0, 1, 0], ["age"])
    some = read(save(RESPONSES), q=q, items=["B:C"])
    assert (some.items, some.q_rows) == (["c", "b"], [0, 2])
    says(refusal(save(RESPONSES), q=q, items=["age:B"]), "--items names 'age'", "q.csv lacks")


def test_designs_that_do_not_match_the_responses(save):
    path = save(RESPONSES.replace("B", "Item_2"))
    says(refusal(path, q=save("item,s\nA,1\nItem2,1\n", "q.csv")), "'Item2'", "nearest names are 'Item_2'")
    says(refusal(path, q=save("skill,A,Item_2,C\ns,1,0,1\nt,0,1,1\n", "q.csv")), "transposed")
    says(refusal(path, q=np.array(ENTRIES).T, items=["A:C"]), "transposed")
    says(refusal(path, q=save("item,s,t\nA,1,0\nC,1,\n", "q.csv")), "no item needs the skill 't'")
    says(refusal(path, items=["A:D"]), "--items names 'D'")
    says(refusal(path, items=["C:A"]), "backwards")
    message = refusal(save("who,A\nAnn,1\n"))
    assert "'who'" in message and "--items" in message and "Ann" not in message


def test_small_tables_are_text(save):
    path = save("Published values\nITEM;Guess;note\n007;0,2;\n")
    sheet = read_sheet(path, "the table", ["item", "guess"])
    assert [sheet.column(name) for name in ("item", "guess", "note")] == [["007"], ["0,2"], [""]]
    says(complaint(sheet.require, ["item", "slip"], "item,slip"), "no column 'slip'")


@pytest.fixture
def layout(save):
    return lambda rows: read_layout(save("name,start,width,decimals\n" + rows, "layout.csv"))


def test_fixed_width(save, layout):
    layouts = [layout("id,1,4,\nschool,1,2,\nw,5,4,2\nE08:E10,9,3,\nessay,12,2,\n")]
    path = save("0107 1251 0 1\r\n\r\n02é12.5 01\r\n0203  50\r\n".encode("cp1252"), "r.dat")
    found = read(path, layouts=layouts, weight="w", group="school")
    assert found.items == ["E08", "E09", "E10", "essay"]
    assert found.scores == [[1, NA, 0, 1], [0, 1, NA, NA], [NA] * 4]
    assert found.ids.to_list() == ["0107", "02é1", "0203"]
    assert (found.weights.tolist(), found.groups.to_list()) == ([1.25, 2.5, 0.5], ["01", "02", "02"])


def test_a_file_per_booklet_with_its_own_layout(save, layout):
    layouts = [layout("id,1,1,\nE1:E3,2,1,\n"), layout("id,1,2,\nE4,3,1,\nE2:E3,4,2,\n")]
    paths = save("a101\nb 1\n", "1.dat"), save("cc0 1\ndd1\n", "2.dat")
    found = read(*paths, layouts=layouts, trailing_not_reached=True)
    assert found.scores == [[1, 0, 1, NA], [0, 1, NA, NA], [NA, 0, 1, 0], [NA, NA, NA, 1]]
    says(refusal(paths[0], layouts=layouts), "2 layouts for 1 response file")
    assert read(save("id,E1,E2\nx,0,1\n"), layouts=layouts[:1]).scores == [[0, 1]]


def test_faulty_fixed_width(save, layout):
    layouts = [layout("id,1,4,\nw,5,3,1\nA,8,1,\n")]
    says(refusal(save("00010101\n00\n"), layouts=layouts, items=["A"]), "row 2", "inside the ID")
    says(refusal(save("00010101\n000201\n"), layouts=layouts, weight="w"), "row 2", "inside the field 'w'")
    says(refusal(save("0001\t101\n"), layouts=layouts, items=["A"]), "row 1", "tab")
    says(refusal(save("00011\n"), layouts=[layout("id,1,4,\nA,4,1,\n")]), "'id' and 'A' overlap")
    says(complaint(layout, "id,0,4,\n"), "row 2", "start", "count from 1")
    says(complaint(layout, "E1:E5,1,4,\n"), "row 2", "5 one-character items")
    says(complaint(layout, "E1:E5,1,5,\nE3,9,1,\n"), "two fields are named 'E3'")


LONG = "id,item,response,g,w\nb,B,1,,2\na,A,0,x,1\nb,A,1,y,2\nc,Z,7,x,1\na,b,,x,1\n"


def test_a_long_file(save):
    found = read(save(LONG), long=True, items=["A", "B"], group="g", weight="w")
    assert (found.ids.to_list(), found.scores) == (["b", "a", "c"], [[1, 1], [0, NA], [NA, NA]])
    assert (found.groups.to_list(), found.weights.tolist()) == (["y", "x", "x"], [2, 1, 1])
    assert found.ignored_columns == ["Z"]
    says(refusal(save(LONG), long=True), "row 5, column 'response' (item 'Z')", "--missing 7")


def test_faulty_long_files(save):
    says(refusal(save(LONG)), "--long")
    says(refusal(save(LONG), q=pl.DataFrame({"item": ["A", "B"], "s": [1, 1]})), "--long")
    says(refusal(save(RESPONSES), long=True), "no column 'item', 'response'", "--long")
    says(
        refusal(save(LONG + "b,a,0,y,2\n"), long=True),
        "row 7",
        "this ID and the item 'A' is repeated",
        "row 4",
    )
    says(refusal(save(LONG + "b,C,0,y,3\n"), long=True, weight="w"), "row 7", "'w' differs")
    says(refusal(save(LONG + ",C,0,y,3\n"), long=True), "row 7", "ID is blank")
    says(refusal(save(LONG + "b,,0,y,2\n"), long=True), "row 7", "blank item")


def test_a_long_file_with_a_key_codes_and_frequencies(save):
    path = save("id,item,response,n\n1,A,c,2\n1,B,1,2\n2,A,9,1\n2,B,0,1\n3,B,5,0\n3,A,C,0\n")
    found = read(path, long=True, key={"A": {"C": 1}}, omitted=["9"], frequency="n")
    assert (found.scores, found.counts[:, :2].tolist()) == ([[1, 1], [0, 0], [1, NA]], [[1, 1], [1, 1]])


def test_facets_share_the_scale_of_their_item(save):
    long = save(
        "id,item,rater,response\n1,essay,Al,0\n1,essay,Bo,3\n2,essay,Al,1\n2,essay,Bo,2\n2,quiz,Al,1\n"
    )
    wide = save("id,essay|Al,essay|Bo,quiz|Al\n1,0,3,\n2,1,2,1\n", "wide.csv")
    for source, is_long in ((long, True), (wide, False)):
        found = read(source, long=is_long, facets=["rater"], items=["essay"])
        assert (found.items, found.categories) == (["essay|Al", "essay|Bo"], [4, 4])
        assert (found.scores, found.warnings) == ([[0, 3], [1, 2]], [])
        scored = read(source, long=is_long, facets=["rater"], known={"quiz": 2, "Essay": 6, "oral": 3})
        assert (scored.items, scored.categories) == (["quiz|Al", "Essay|Al", "Essay|Bo"], [2, 6, 6])
    says(refusal(long, long=True), "repeated", "--facet")


def test_a_column_of_codes_in_q_is_pointed_out(save):
    for content, name in (("item,s,slot\nA,1,3\nB,0,1\n", "'slot'"), ("item,Skill\nA,1\nB,2\n", "'Skill'")):
        says(warnings_of(read_q(save(content)).findings), name, "read as a skill")
    for ordinal in ("item,s,t\nA,1,2\nB,2,1\n", "item,s,t\nA,1,0\nB,1,2\n", "item,algebra\nA,1\nB,2\n"):
        assert read_q(save(ordinal)).findings == ()


def test_a_fixed_width_line_that_may_be_shifted(save):
    layouts = [[{"name": "id", "start": 1, "width": 2}, {"name": "A1:A2", "start": 3, "width": 2}]]
    says(read(save("ab01\ncd110\nef10  \n"), layouts=layouts).warnings, "row 2", "past column 4")
    for sound in ("ab01x\ncd10y\nef10\n", "üb01\ncd10\né 11\n"):
        assert read(save(sound), layouts=layouts).warnings == []


def test_a_huge_entry_of_q_is_refused(save):
    with pytest.raises(InputError, match="row 2, column 'bank': '10234567' is not an entry"):
        read_q(save("item,s,bank\nA,1,10234567\n"))
