"""Rows, columns and cells that could give a plausible wrong result are read rightly or refused."""

from pathlib import Path

import gdmkit
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from gdmkit.base.errors import InputError
from gdmkit.base.findings import notes_of
from gdmkit.io.key import read_keys
from gdmkit.io.layout import read_layout
from gdmkit.io.qmatrix import read_q
from polars.testing import assert_frame_equal

from tests.support.files import NA, read, refusal, run, says, small_test
from tests.support.workbooks import rows_of, write_book

RESPONSES, Q = small_test()
SCORES = RESPONSES.drop("id")
ITEMS = SCORES.columns
KNOWN = dict.fromkeys(ITEMS, 2)
ROW = pl.int_range(pl.len())
QUICK = {"model": "dina", "se": False, "cui": False, "starts": 1, "threads": 1}


def complaint(function, *arguments, **options):
    with pytest.raises(InputError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def long(frame):
    return frame.unpivot(index="id", variable_name="item", value_name="response")


# Rows


@pytest.mark.parametrize("first", ["3,1,2,4", "S01,3,1,2,4", "3,,2,4", "1,2,3,4", "1,1,0,2"])
def test_a_first_row_of_scores_is_no_header(save, first):
    rows = np.random.default_rng(0).integers(0, 5, (50, 4))
    ids = [f"S{n + 2:02}," if first[0] == "S" else "" for n in range(50)]
    text = first + "".join(f"\n{name}{','.join(map(str, row))}" for name, row in zip(ids, rows, strict=True))
    says(refusal(save(text)), "--no-header")
    assert read(save(text), header=False).scores[1:] == rows.tolist()


def test_items_may_be_called_by_numbers_or_letters(save):
    ratings = "".join(f"{n % 5},{n % 4},{n % 3},{n % 2}\n" for n in range(30))
    for header, options in (
        ("1,2,3,4", {"header": True}),
        ("3,1,2,4", {"items": ["1", "2", "3", "4"]}),
        ("2,3,4,5", {}),
        ("101,205,7,12", {}),
        ("A,B,C,D", {}),
    ):
        assert len(read(save(f"{header}\n{ratings}"), **options).ids) == 30
    says(refusal(save(RESPONSES.write_csv()), header=False), "Leave out --no-header")
    says(refusal(RESPONSES, header=False), "--no-header")


@pytest.mark.parametrize(
    "coding", [{"omitted": ["."]}, {"omitted": ["9"], "not_reached": ["."], "not_reached_as": "wrong"}]
)
def test_a_row_of_omit_codes_is_an_absentee(coding):
    frame = pl.DataFrame({"id": list("abc"), "A": list(".1."), "B": list("..0"), "C": [None, "0", "1"]})
    for source, is_long in ((frame, False), (long(frame), True)):
        result = read(source, long=is_long, **coding)
        assert result.scores == [[NA] * 3, [1, 0, 0], [0, 0, 1]]
        says(result.notes, "absent", "1 examinee")


def test_one_cell_or_row_does_not_raise_the_highest_score():
    many = pl.concat([SCORES] * 4)
    slip = many.with_columns(E3=pl.when(ROW == 4).then(2).otherwise("E3"))
    says(refusal(slip), "row 5, column 'E3'", "highest_scores")
    assert read(slip, highest_scores={"E3": 2}).categories[2] == 3
    assert read(slip[:900]).categories[2] == 3
    assert read(slip.with_columns(E4=ROW % 3)).categories[2:4] == [3, 3]
    essay = pl.Series(np.repeat(range(6), [300, 500, 300, 85, 14, 1]))
    assert read(many.with_columns(essay=essay)).categories[-1] == 6
    says(refusal(pl.concat([SCORES[:1] * 0 + 2, SCORES[:30]])), "row 1:", "points possible")


LAYOUTS = [[{"name": "id", "start": 1, "width": 4}, {"name": "E1:E8", "start": 5, "width": 8}]]
LINES = [f"{n:04}{''.join(map(str, row))}" for n, row in enumerate(SCORES[:100].rows())]


@pytest.mark.parametrize("known", [None, KNOWN], ids=["fit", "score"])
@pytest.mark.parametrize(
    "change",
    [lambda line: line[:4] + line[5:], lambda line: line[1:], lambda line: f"{line[:4]} {line[4:]}"],
    ids=["lost", "lost in the ID", "gained"],
)
def test_a_fixed_width_line_of_an_odd_length(save, change, known):
    path = save("\n".join(line if n % 33 else change(line) for n, line in enumerate(LINES)))
    message = refusal(path, layouts=LAYOUTS, known=known)
    assert [line.split(":")[0].split()[-1] for line in message.splitlines()] == ["1", "34", "67", "100"]
    assert "--ragged" in message and len(read(path, layouts=LAYOUTS, known=known, ragged=True).ids) == 100


def test_fixed_width_lines_that_are_trimmed_or_padded(save):
    blanks = [LINES[0][:6] + " " + LINES[0][7:], LINES[1][:-2], *LINES[2:]]
    assert read(save("\n".join(blanks)), layouts=LAYOUTS).scores[1][-3:] == [int(LINES[1][-3]), NA, NA]
    says(refusal(save("\n".join([*blanks, LINES[0][:-1] + " "])), layouts=LAYOUTS), "row 2", "--ragged")
    assert (
        read(save("\n".join([LINES[0] + " ", *LINES[1:]])), layouts=LAYOUTS).scores
        == read(SCORES[:100]).scores
    )
    for text in ("\n".join(LINES), "\n".join(f"{line[:4]}  {line[4:]}" for line in LINES)):
        says(refusal(save(text)), "--layout")
        says(refusal(save(text), header=False), "--layout")
    says(refusal(save("\n".join(LINES)), q=Q), "--layout")


@pytest.mark.parametrize(
    "names", [("id", "item", "resp"), ("user_id", "item_id", "score"), ("who", "what", "how")]
)
@pytest.mark.parametrize("order", [0, 1], ids=["by examinee", "by item"])
def test_a_long_file_is_never_fitted_as_a_wide_one(names, order):
    scores = SCORES[:50].to_numpy()
    rows = [(n, j, int(scores[n, j])) for n in range(50) for j in range(8)]
    frame = pl.DataFrame(sorted(rows, key=lambda row: row[order]), names, orient="row")
    says(refusal(frame), "a row a response", "--long")
    assert read(frame, long=True, long_columns=names[1:]).scores == scores.tolist()
    if names[0] == "who":
        says(refusal(frame, long=True), "--long-columns")
    else:
        assert read(frame, long=True).scores == scores.tolist()


def test_a_row_for_each_examinee_and_rater(save):
    scores = np.random.default_rng(0).integers(0, 4, (120, 3))
    rows = pl.DataFrame({"id": np.arange(120) // 2, "rater": ["ann", "bo"] * 60})
    rows = rows.hstack(pl.DataFrame(scores, ["ideas", "style", "grammar"]))
    stacked = rows.unpivot(index=["id", "rater"], variable_name="item", value_name="response")
    options = QUICK | {"model": "facets", "facet": "rater", "max_iterations": 5}
    fit, expected = gdmkit.fit(save(rows.write_csv()), **options), gdmkit.fit(stacked, long=True, **options)
    assert_frame_equal(fit.examinees, expected.examinees)
    assert_frame_equal(fit.model.score(rows, cui=False).examinees, expected.examinees)
    assert read(rows, facets=["rater"], items=["style:grammar"]).items == [
        "style|ann",
        "style|bo",
        "grammar|ann",
        "grammar|bo",
    ]
    says(refusal(rows), "--facet 'rater'")
    says(refusal(pl.concat([rows, rows[:1]]), facets=["rater"]), "row 121", "repeated")


# Columns


@pytest.mark.parametrize(
    "name", ["female", "Sex", "ITSEX", "idschool", "is_male", "grade", "total_score", "W_FSTUWT"]
)
def test_a_background_column_is_no_item(name):
    frame = RESPONSES.with_columns((ROW % 2).alias(name))
    says(refusal(frame), repr(name), "--items 'E1:E8'")
    assert (
        read(frame, items=["E1:E8"]).items == read(frame, group=name).items == read(frame, q=Q).items == ITEMS
    )
    assert read(frame, items=[f"E1:{name}"]).items[-1] == name


def test_items_that_only_sound_like_background():
    names = ["school1", "school2", "school3", "weight_loss", "age_problem", "language", "Work", "n"]
    assert read(SCORES.rename(dict(zip(ITEMS, names, strict=True)))).items == names


@pytest.mark.parametrize(
    "fact",
    [
        pl.lit(1).alias("max_score"),
        (ROW / 9).alias("p_value"),
        pl.sum_horizontal("A", "B").alias("Total"),
        (ROW % 4 + 1).alias("key"),
        (ROW % 3 + 1).alias("DOK"),
        pl.lit("MC").alias("kind"),
    ],
    ids=str,
)
def test_a_fact_about_the_items_is_no_skill(fact):
    table = Q.with_columns(fact)
    q = read_q(table)
    assert q.skills == ["A", "B"] and np.array_equal(q.entries, Q.drop("item").to_numpy())
    says(notes_of(q.findings), table.columns[-1])


def test_a_row_of_totals_is_no_item_of_q(save):
    assert read_q(save(Q.write_csv() + "Total,5,5\n")).items == ITEMS
    assert read_q(save(Q.write_csv() + "Total,1,0\n")).items == [*ITEMS, "Total"]


def test_skill_columns_settle_what_is_a_skill():
    assert read_q(Q.with_columns(general=1, number=ROW % 2)).skills == ["A", "B", "general", "number"]
    doubtful = Q.with_columns(rit=(ROW + 1) / 10, total=ROW % 2)
    says(complaint(read_q, doubtful), "'rit'", "skill_columns")
    assert gdmkit.check(RESPONSES, doubtful, skill_columns=["A:B", "total"]).skills["skill"].to_list() == [
        "A",
        "B",
        "total",
    ]
    says(complaint(read_q, Q, ["C"]), "skill_columns names 'C'")
    says(complaint(gdmkit.check, RESPONSES, model="2pl", skill_columns="A"), "skill_columns")


def test_a_refusal_of_q_names_the_real_cause(save):
    names = [f"E{j + 1}" for j in range(28)]
    responses = pl.DataFrame(np.random.default_rng(0).integers(0, 2, (40, 28)), names)
    q = pl.DataFrame({"item": names, "A": [0, 1] * 14, "B": [1, 0] * 14})
    says(
        complaint(gdmkit.check, responses, q.transpose(include_header=True, column_names="item")),
        "transposed",
    )
    numbered = q.with_columns(item=ROW + 1)
    says(
        refusal(save(responses.with_row_index("id", 1).write_csv()), q=numbered),
        "Q numbers its items",
        "'E1'",
    )


def test_each_form_has_its_own_key(here):
    forms, scores = np.arange(300) % 2, SCORES.to_numpy()
    keys = np.array([np.arange(8) % 4, (np.arange(8) + 1) % 4])
    raw = np.array(list("ABCD"))[(keys[forms] + 1 - scores) % 4]
    sitting = pl.DataFrame(raw, ITEMS).with_columns(RESPONSES["id"], version=pl.Series(["X", "y"] * 150))
    key = pl.DataFrame(
        {"form": ["X"] * 8 + ["Y"] * 8, "item": ITEMS * 2, "key": np.array(list("ABCD"))[keys.ravel()]}
    )
    says(complaint(gdmkit.fit, sitting, Q, key=key), "--key-form")
    expected = gdmkit.fit(RESPONSES, Q, **QUICK).examinees
    assert_frame_equal(
        gdmkit.fit(sitting, Q, key=key, key_form="version", out="m", **QUICK).examinees, expected
    )
    stacked = sitting.unpivot(index=["id", "version"], variable_name="item", value_name="response")
    assert_frame_equal(gdmkit.score("m", stacked, long=True, cui=False).examinees, expected)
    drawn = gdmkit.simulate("m", 200, seed=1)
    assert (
        gdmkit.score("m", drawn.responses, cui=False).examinees["profile"] == drawn.truth["profile"]
    ).mean() > 0.6
    says(complaint(gdmkit.score, "m", sitting.drop("version")), "no column 'version'")
    says(complaint(gdmkit.score, "m", sitting.with_columns(version=pl.lit("Z"))), "row 1", "no such form")
    says(complaint(gdmkit.score, "m", sitting.with_columns(version=None)), "row 1", "no form")
    assert gdmkit.score("m", RESPONSES, key="", cui=False).summary.rows == 300


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("item,key,key2\nA,B,D\nB,C,\n", ["'key2'", "B|D"]),
        ("item,key,second\nA,B,D\nB,C,\n", ["'second'", "bar"]),
        ("item,key,Alt answer\nA,1,4\nB,2,\n", ["'Alt answer'"]),
        ("item,key,points\nA,B,2\nB,C,1\n", ["'points'", "call it score"]),
        ("item,key,include\nA,B,Y\nB,C,N\n", ["'include'", "--items"]),
        ("year,item,key\n1,A,B\n1,B,C\n2,A,C\n2,B,D\n", ["'year'", "--key-form"]),
        ("item,key\nA,#REF!\n", ["row 2", "error"]),
    ],
)
def test_a_further_column_of_a_key_that_could_change_a_score(save, content, words):
    says(complaint(read_keys, save(content), False), *words)


def test_further_columns_that_change_no_score_are_noted(save):
    content = (
        "form,item,key,points,standard,level,remark\nX,A,B,1,OA,A,\nX,A,C,1,OA,A,appeal\nY,B,C,1,NF,B,\n"
    )
    key = read_keys(save(content), False)
    assert key.key == {"A": {"B": 1, "C": 1}, "B": {"C": 1}}
    says(notes_of(key.findings), "'standard'", "'remark'")
    findings = []
    read_layout(save("name,start,width,end,label\nid,1,4,4,Student\nE1:E8,5,1,12,\n"), findings)
    says(notes_of(findings), "'label'")
    says(complaint(read_layout, save("name,start,width,end\nid,1,4,5\n")), "'end'", "does not agree")
    says(complaint(read_layout, save("name,start,width,dec\nw,1,4,2\n")), "'dec'", "decimals")


@pytest.mark.parametrize("other", ["item1", "Item_01", "ITEM 001"])
def test_another_spelling_of_an_item_is_not_taken_as_not_given(other):
    first = RESPONSES.rename({"E1": "item01", "E2": "mc23"})
    later, known = first.rename({"item01": other}), dict.fromkeys(first.columns[1:], 2)
    q = Q.with_columns(item=pl.Series(list(known)))
    for message in (
        refusal(later, known=known),
        refusal(long(later), known=known, long=True),
        refusal(first[:99], later[99:], q=q),
        refusal(first[:99], later[99:]),
    ):
        says(message, "'item01'", repr(other), "--items")
    assert read(later, known=known, items=["mc23:E8"]).scores[0][0] == NA
    assert read(first.rename({"mc23": "mc33"}), known=known).scores[0][1] == NA


# Cells


@pytest.mark.parametrize("coding", [{}, {"omitted": [""]}, {"trailing_not_reached": True}])
def test_a_declared_missing_code_is_never_scored_wrong(tmp_path, coding):
    blank = NA if not coding else 0
    frame = pd.DataFrame({"A": [7, 1, None], "B": [1, 7, 0], "C": [1, 0, 1]})
    pyreadstat.write_sav(frame, tmp_path / "r.sav", missing_ranges={"A": [7], "B": [7]})
    lettered = frame.astype(object).replace(7, "a")
    pyreadstat.write_dta(lettered, tmp_path / "r.dta", missing_user_values={"A": ["a"], "B": ["a"]})
    for name, declared in (("r.sav", "7"), ("r.dta", ".a")):
        assert read(tmp_path / name, **coding).scores == [[NA, 1, 1], [1, NA, 0], [blank, 0, 1]]
        assert read(tmp_path / name, omitted=[declared]).scores == [[0, 1, 1], [1, 0, 0], [NA, 0, 1]]


@pytest.mark.parametrize("corner", [(0, 0), (2, 27)])
def test_an_excel_error_is_no_blank(tmp_path, corner):
    rows = [["id", "A", "B"], ["a", 1, "#N/A"], ["b", 0, 1], ["c", "#REF!", 0]]
    path = write_book(tmp_path / "r.xlsx", {"cover": [["x"]], "data": rows}, corner=corner)
    for options in ({}, {"key": {"A": {"1": 1}, "B": {"1": 1}}}):
        message = refusal(path, **options)
        says(message, f"row {corner[0] + 2}, column 'B': '#N/A'", f"row {corner[0] + 4}, column 'A': '#REF!'")
    assert read(path, missing=["#N/A", "#REF!"]).scores == [[1, NA], [0, 1], [NA, 0]]
    for broken in (pl.when(pl.col("A") == 1).then(pl.lit("#REF!")), pl.lit("#REF!")):
        path = write_book(tmp_path / "q.xlsx", {"Q": rows_of(Q.with_columns(A=broken))}, corner=corner)
        says(complaint(read_q, path), "column 'A': '#REF!'")


@pytest.mark.parametrize("cells", [("850", "1,240", "12,500"), ("850", "1.240", "990")])
def test_a_thousands_separator_is_no_decimal_mark(cells):
    says(refusal(SCORES[:3].with_columns(w=pl.Series(cells)), weight="w"), "row 2, column 'w'", "thousands")
    parts = (SCORES[n : n + 5].with_columns(w=pl.lit(cell)) for n, cell in enumerate(cells))
    says(refusal(*parts, weight="w"), "table 2, row 1", "thousands")
    for sound in (("2", "1,240", "0,5"), ("2", "1.240", "3")):
        assert read(SCORES[:3].with_columns(w=pl.Series(sound)), weight="w").weights[1] == 1.24


def test_one_weight_does_not_decide_the_fit(save):
    def weighted(heavy, rows=(5,)):
        return RESPONSES.with_columns(w=pl.when(ROW.is_in(rows)).then(heavy).otherwise(1))

    says(refusal(save(weighted(9999).write_csv()), weight="w"), "row 7", "effective sample is 1.1")
    says(refusal(weighted(101), weight="w", known=KNOWN), "row 6", "25.2%")
    says(refusal(weighted(999, range(5, 25)), weight="w"), "row 6", "code for missing")
    says(refusal(weighted(9999).unpivot(index=["id", "w"]), weight="w", long=True), "row 6")
    assert read(weighted(98), weight="w").weights.max() == 98
    assert read(weighted(9999)[:99], weight="w").weights.max() == 9999


def test_counts_that_are_given_as_weights():
    patterns = SCORES[:, :5].group_by(pl.all(), maintain_order=True).len("k")
    says(read(patterns, weight="k").warnings, "--frequency")
    assert not read(RESPONSES.with_columns(w=ROW % 5 + 1), weight="w").warnings
    skewed = patterns.with_columns(k=pl.col("k") ** 3)
    fit = gdmkit.fit(skewed, weight="k", **QUICK | {"model": "rasch"})
    says(gdmkit.diagnose(fit, skewed).model_fit.reasons["m2"], "effective sample", "20")


def test_not_reached_is_judged_within_each_section(here):
    timed = RESPONSES.with_columns(pl.when(ROW % 5 > 0).then(pl.col("E2", "E3", "E4")))
    timed = timed.with_columns(pl.when(ROW % 7 > 0).then("E6").alias("E6"))
    says(refusal(timed, trailing_not_reached=True), "'E4'", "--section")
    expected = timed.with_columns(pl.col("E6").fill_null(0))
    for sections in ([["E1:E4"], ["E5:E8"]], [["E1:E4"]]):
        assert read(timed, trailing_not_reached=True, sections=sections).scores == read(expected).scores
    assert read(timed, trailing_not_reached=True, sections=[["E1:E8"]]).scores[5][1:4] == [0, 0, 0]
    fit = gdmkit.fit(timed, Q, trailing_not_reached=True, section=["E1:E4", "E5:E8"], out="m", **QUICK)
    later = gdmkit.score("m", timed.drop("E1", "E8"), cui=False).examinees
    assert_frame_equal(gdmkit.score("m", timed, cui=False).examinees, fit.examinees)
    assert later.height == 300
    says(refusal(timed, trailing_not_reached=True, sections=[["E1:E5"], ["E5:E8"]]), "two sections")
    says(refusal(timed, trailing_not_reached=True, sections=[["E1:E9"]]), "--section names 'E9'")


@pytest.mark.parametrize(
    "option",
    [
        "--section E1:E4",
        "--ragged",
        "--key-form id",
        "--worksheet a",
        "--long-columns a",
        "--long-columns a,b --wide",
    ],
)
def test_an_option_that_cannot_apply_is_refused_by_name(here, option):
    result = run("check", "r.csv", "--q", "q.csv", *option.split())
    assert result.exit_code == 2 and option.split()[0] in result.stderr


def test_forms_with_no_common_item(here):
    random, q = np.random.default_rng(0), np.array([[1, 0], [0, 1], [1, 1]] * 6)
    able = random.integers(0, 2, (2000, 2)) @ q.T == q.sum(axis=1)
    scores = (random.random(able.shape) < np.where(able, 0.9, 0.2)).astype(float)
    scores[::2, :9] = scores[1::2, 9:] = np.nan
    frame = pl.DataFrame(scores).with_columns(form=ROW % 2, sex=ROW // 2 % 2)
    options = QUICK | {"items": "column_0:column_17"}
    says(complaint(gdmkit.fit, frame, q, **options), "--equivalent-groups")
    for groups in ({}, {"group": "sex"}):
        items = gdmkit.fit(frame, q, equivalent_groups=True, **groups, **options).items
        means = dict(items.group_by("parameter").agg(pl.col("estimate").mean()).rows())
        assert means == pytest.approx({"guess": 0.2, "slip": 0.1}, abs=0.015)
    says(complaint(gdmkit.fit, frame, q, equivalent_groups=True, group="form", **options), "--group")
    says(complaint(gdmkit.fit, frame, q, equivalent_groups=True, classes=2, **options), "classes")


def test_a_parquet_file_with_a_damaged_page(tmp_path):
    """A negative count of values in a page's header makes polars end the process."""
    path = Path(tmp_path, "r.parquet")
    SCORES[:40, :1].write_parquet(path)
    whole = path.read_bytes()
    count = whole.index(b"\x15\x04", whole.index(b"\x4c")) + 1
    path.write_bytes(whole[:count] + b"\x05" + whole[count + 1 :])
    says(refusal(path), "cannot be read as Parquet")
    path.write_bytes(whole)
    assert len(read(path).ids) == 40
