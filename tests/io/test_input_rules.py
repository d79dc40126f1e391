"""What each kind of input gets, from the files to the exit status and the result folder."""

import gzip
import re
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import contents, here, run, says, small_test, summary_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")
FIT = ("--q", "q.csv", "--out", "o")
RESPONSES, Q = small_test()
CLEAN, ITEMS = RESPONSES.write_csv(), pl.col(RESPONSES.columns[1:])
ROW = pl.int_range(pl.len())


def fit(responses=RESPONSES, **options):
    return gdmkit.fit(responses, Q, **options)


def with_cell(column, value, frame=RESPONSES):
    """The frame with this text in its third row, which is row 4 of a file."""
    cells = pl.col(column).cast(pl.String) if column in frame else pl.lit("1")
    return frame.with_columns(pl.when(ROW == 2).then(pl.lit(value)).otherwise(cells).alias(column))


def assert_same_figures(one, other, tolerance=1e-9):
    for name in ("items", "profiles", "skills", "indices"):
        assert_frame_equal(getattr(one, name), getattr(other, name), rel_tol=tolerance, abs_tol=tolerance)
    for name in ("log_likelihood", "bic", "examinees", "parameters"):
        assert getattr(one.summary, name) == pytest.approx(getattr(other.summary, name), rel=tolerance)


def test_every_format_gives_one_result(simulated):
    path, q = simulated("language")
    frame = pl.read_csv(path).head(400)
    frame.write_csv("whole.csv")
    scores, items = frame.drop("id").to_numpy(), frame.columns[1:]
    right = np.arange(28) % 4
    wrong = (right + np.random.default_rng(1).integers(1, 4, scores.shape)) % 4
    options = np.array(list("ABCD"))[np.where(scores == 1, right, wrong)]
    frame.write_parquet("r.parquet")
    frame.write_excel("r.xlsx")
    pyreadstat.write_sav(frame, "r.sav")
    frame.unpivot(index="id", variable_name="item", value_name="response").write_csv("long.csv")
    frame.select("id").hstack(pl.DataFrame(options, items)).write_csv("raw.csv")
    pl.DataFrame({"item": items, "key": np.array(list("ABCD"))[right]}).write_csv("key.csv")
    Path("layout.csv").write_text("name,start,width\nid,1,5\nE1:E28,6,28\n")
    for name, cells in (("r.dat", scores), ("raw.dat", options)):
        lines = (f"{n:5}{''.join(map(str, row))}\n" for n, row in zip(frame["id"], cells, strict=True))
        Path(name).write_text("".join(lines))
    gdmkit.fit("whole.csv", q, cui_draws=1000, out="csv")
    expected = contents("csv")
    del expected["model.json"]  # It records the key and the layout.
    for form in (
        *("r.parquet", "r.xlsx", "r.sav", "long.csv --long", "raw.csv --key key.csv"),
        *("r.dat --layout layout.csv", "raw.dat --layout layout.csv --key key.csv"),
    ):
        assert run("fit", *form.split(), "--q", q, "--cui-draws", 1000, "--out", "o").exit_code == 0
        assert expected.items() <= contents("o").items(), form
        assert summary_of("o")["log_likelihood"] == summary_of("csv")["log_likelihood"]


def test_files_as_people_save_them_give_the_clean_result():
    run("fit", "r.csv", "--q", "q.csv", "--out", "clean")
    spelled = RESPONSES.with_columns(pl.col("E1").cast(pl.Boolean), pl.col("E2").cast(pl.Float64))
    shuffled = spelled.select(reversed(spelled.columns)).rename({"E3": " e3 "})
    text = shuffled[:100].write_csv(separator=";", decimal_comma=True, line_terminator=";;\r\n")
    Path("1.csv").write_bytes(f"Spring sitting\r\n\r\n{text}\r\n".encode("utf-16"))
    Path("2.gz").write_bytes(
        gzip.compress(spelled[100:200].write_csv(quote_style="always").encode("utf-8-sig"))
    )
    Path("parts").mkdir()
    shuffled[200:250].write_parquet("parts/part-2.parquet")
    RESPONSES[250:].cast(pl.String).write_parquet("parts/part-10.parquet")
    Path("q.csv").write_text(Q.write_csv().replace("item", '""').replace(",0", ","))
    assert run("fit", "1.csv", "2.gz", "parts", *FIT).exit_code == 0
    assert contents("o") == contents("clean")


LONG = RESPONSES.unpivot(index="id", variable_name="item", value_name="response")
REFUSED = {
    "negative": (with_cell("E2", "-9"), "", ["r.csv, row 4, column 'E2'", "--missing=-9"]),
    "leap": (with_cell("E2", "9"), "", ["r.csv, row 4, column 'E2'", "--missing 9"]),
    "no zero": (RESPONSES.with_columns(ITEMS + 1), "", ["--lowest-score 1", "--key"]),
    "fraction": (with_cell("E2", "1.5"), "", ["row 4", "1.5", "--key"]),
    "letters": (with_cell("E3", "C", with_cell("E2", "B")), "", ["'E2'", "'B'", "'E3'", "'C'", "--key"]),
    "binary model": (with_cell("E2", "2"), "--model dina", ["'E2'", "gdm", "gpcm"]),
    "short row": (CLEAN + "x,1,0\n", "", ["row 302", "too few fields"]),
    "long row": (CLEAN + "x" + ",1" * 9 + "\n", "", ["row 302", "too many fields"]),
    "cut ID": ("00101010101\n00\n", "--layout layout.csv", ["row 2", "inside the ID"]),
    "one name twice": (CLEAN.replace("E8", "E1", 1), "", ["two columns are named 'E1'"]),
    "long": (LONG, "", ["--long"]),
    "repeated pair": (
        pl.concat([LONG, LONG[:1]]),
        "--long",
        ["row 2402", "'E1'", "repeated from r.csv, row 2."],
    ),
    "negative weight": (with_cell("w", "-1"), "--weight w", ["row 4, column 'w'", "--weight"]),
    "missing weight": (with_cell("w", "NA"), "--weight w", ["row 4, column 'w'", "missing"]),
    "infinite weight": (with_cell("w", "inf"), "--weight w", ["row 4, column 'w'", "finite"]),
    "frequencies": (with_cell("n", "1000000000"), "--frequency n", ["limit is 1,000,000,000"]),
    "tiny weights": (RESPONSES.with_columns(w=1e-320), "--weight w", ["'w'", "too small"]),
    "weighted twice": (with_cell("w", "2"), "--weight w --frequency W", ["both --weight and --frequency"]),
    "an item as the group": (RESPONSES, "--group e1", ["'E1' cannot be both", "--group"]),
    "padded in bytes": ("ab 01010101\nü 01010101\n", "--layout layout.csv", ["row 2", "in bytes"]),
    "no such column": (RESPONSES, "--group shool", ["no column 'shool'", "--group"]),
    "empty": ("", "", ["r.csv is empty"]),
    "unquoted hierarchy": (RESPONSES, "--hierarchy A", ["quote it"]),
    "usage": (RESPONSES, "--starts many", ["--starts"]),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_refusal_exits_2_says_why_and_writes_nothing(kind):
    content, options, words = REFUSED[kind]
    Path("r.csv").write_text(content if isinstance(content, str) else content.write_csv(), "utf-8")
    Path("layout.csv").write_text("name,start,width\nid,1,3\nE1:E8,4,8\n")
    result = run("fit", "r.csv", *FIT, *options.split())
    assert (result.exit_code, result.stdout) == (2, "")
    says(result.stderr, *words)
    assert sorted(map(str, Path().iterdir())) == ["layout.csv", "q.csv", "r.csv"]


@pytest.mark.parametrize(
    ("responses", "options", "words"),
    [
        (with_cell("id", "p0"), [], ["ID is repeated", "r.csv, row 4"]),
        (with_cell("g", "few"), ["--group", "g"], ["1 group has fewer than 10"]),
        (RESPONSES.with_columns(E2=None), [], ["Nobody answered", "'E2'"]),
        (RESPONSES.with_columns(ITEMS * 2 + 1), ["--key", "key.csv"], ["Nobody chose", "'5' of 'E8'"]),
    ],
)
def test_a_warning_goes_to_standard_error_and_the_summary_once(responses, options, words):
    responses.write_csv("r.csv")
    Q.select("item", key=pl.Series([3] * 7 + [5])).write_csv("key.csv")
    result = run("fit", "r.csv", *FIT, *options)
    shown = re.findall(r"^Warning: (.*?)(?: \[\d{4}-[^ ]+\])?$", result.stderr, re.MULTILINE)
    assert result.exit_code == 0 and shown == summary_of("o")["warnings"] and len(set(shown)) == len(shown)
    says(shown, *words)
    assert pl.read_csv("o/examinees.csv")["id"].equals(responses["id"])


def test_a_row_with_no_response_changes_nothing():
    result = fit(pl.concat([RESPONSES[:5], pl.DataFrame({"id": ["absent"]}), RESPONSES[5:]], how="diagonal"))
    assert_same_figures(result, fit())
    row = result.examinees.row(5, named=True)
    assert {name: value for name, value in row.items() if value is not None} == {
        "id": "absent",
        "group": "all",
        "status": "no_responses",
        "responses": 0,
    }


def test_a_weight_of_zero_is_classified_but_not_counted():
    weighted = RESPONSES.with_columns(w=(ROW < 250) * 7)
    result = fit(weighted, weight="w")
    assert_same_figures(result, fit(weighted[:250], weight="w"))
    assert result.summary.examinees == 250 and result.examinees["profile"].null_count() == 0


def test_frequencies_equal_the_expanded_file():
    counted = RESPONSES.with_columns(n=ROW % 4)
    expanded = counted[np.repeat(np.arange(300), counted["n"])]
    assert_same_figures(fit(counted, frequency="n"), fit(expanded))
    billion = fit(RESPONSES.with_columns(n=10**9 // 300), frequency="n", tolerance=1e-7)
    once, times = fit(tolerance=1e-7), 10**9 // 300
    assert billion.summary.examinees == 300 * times
    assert billion.summary.log_likelihood == pytest.approx(once.summary.log_likelihood * times, rel=1e-9)
    assert billion.items["se"].to_numpy() * times**0.5 == pytest.approx(once.items["se"].to_numpy(), rel=1e-3)


def test_no_group_value_takes_the_mixture_of_the_groups():
    groups = pl.when(ROW > 0).then(pl.when(pl.sum_horizontal(ITEMS) + ROW % 5 > 6).then(1).otherwise(2))
    responses = RESPONSES.with_columns(g=groups)
    result = fit(responses, group="g")
    shares = np.array(list(result.summary.groups.values())) / 299
    prior = shares @ result.profiles["probability"].to_numpy().reshape(3, 4)[1:]
    table = result.items.pivot("parameter", index="item", values="estimate").fill_null(0)
    levels = np.array([profile.split() for profile in result.profiles["profile"][:4]], float) * 2 - 1
    logits = table["intercept"].to_numpy() + levels @ table["slope_A", "slope_B"].to_numpy().T
    posterior = prior / (1 + np.exp((1 - 2 * np.array(RESPONSES.row(0)[1:])) * logits)).prod(axis=1)
    assert result.examinees["group"][0] is None
    assert result.examinees["profile_probability"][0] == pytest.approx(posterior.max() / posterior.sum())


def test_what_was_never_given_together_is_left_out_of_the_diagnostics():
    first, second = RESPONSES[:150].drop("E1", "E2"), RESPONSES[150:].drop("E7", "E8")
    booklets = pl.concat([first.with_columns(g=1), second.with_columns(g=2)], how="diagonal")
    found = gdmkit.diagnose(fit(booklets, group="g").model, booklets, irt=False)
    assert found.model_fit.pairs == len(found.item_pairs) == 28 - 4 and found.model_fit.srmsr > 0
    assert found.item_fit.filter(group="1")["item"].to_list() == first.columns[1:]


def test_text_stays_text():
    ids = ["007", "1e5", "12345678901234567890", "=1+1", "@x", "+a", "-a", 'a,"b"']
    responses = RESPONSES.with_columns(
        id=RESPONSES["id"].scatter(range(8), ids), g=pl.Series(["=g", "h"] * 150)
    )
    responses.rename({"E1": "@E1"}).write_csv("r.csv")
    Q.with_columns(pl.col("item").replace("E1", "@E1")).rename({"A": "-A"}).write_csv("q.csv")
    result = gdmkit.fit("r.csv", "q.csv", group="g", structure="independent", out="o")
    says(result.summary.warnings, "examinees.csv", "apostrophe")
    for path in Path("o").glob("*.csv"):
        cells = pl.read_csv(path, has_header=False, infer_schema=False).unpivot()["value"]
        assert not cells.str.contains(r"^([=+@]|-\D)").any(), path
    written = pl.read_csv("o/examinees.csv")
    assert written["id"][:8].to_list() == [*ids[:3], *(f"'{text}" for text in ids[3:7]), ids[7]]
    assert "'-A_level" in written and written["group"][0] == "'=g"
    assert run("score", "o", "r.csv", "--format", "parquet", "--out", "s").exit_code == 0
    for exact in (result.examinees, pl.read_parquet("s/examinees.parquet")):
        assert exact["id"][:8].to_list() == ids and "-A_level" in exact and exact["group"][0] == "=g"


def test_the_model_reads_the_next_raw_file_with_no_options():
    random, scores = np.random.default_rng(2), RESPONSES.select(ITEMS).to_numpy().astype(float)
    cells = np.where(scores == 1, random.choice(list("AC"), scores.shape), "B")
    for code, score, item in (("O", 0, 1), ("*", np.nan, 2), ("N", np.nan, 3), (" ", 0, 4)):
        cells[item::9, item], scores[item::9, item] = code, score
    cells[::7, 6:], scores[::7, 6:] = " ", np.nan
    lines = [f"{n:03}{'xy'[n % 2]}{100 + n}{''.join(row).rstrip()}\n" for n, row in enumerate(cells)]
    Path("may.dat").write_text("".join(lines[:250]))
    Path("june.dat").write_text("".join(lines[250:]))
    Path("layout.csv").write_text("name,start,width,decimals\nwho,1,3,\ng,4,1,\nw,5,3,2\nE1:E8,8,8,\n")
    Q.select("item", key=pl.lit("A|C")).write_csv("key.csv")
    coding = (
        "--layout layout.csv --key key.csv --omitted O --not-reached N --missing * --trailing-not-reached"
    )
    assert run("fit", "may.dat", *FIT, *coding.split(), "--id=who", "--group=g", "--weight=w").exit_code == 0
    for name in ("layout.csv", "key.csv", "q.csv"):
        Path(name).unlink()
    assert run("score", "o/model.json", "june.dat", "--out", "s").exit_code == 0
    scored = pl.DataFrame(scores, RESPONSES.columns[1:]).with_columns(
        id=ROW.cast(pl.String).str.zfill(3), g=pl.Series(["x", "y"] * 150), w=(100 + ROW) / 100
    )
    expected = fit(scored[:250], group="g", weight="w").model.score(scored[250:])
    table = pl.read_csv("s/examinees.csv", schema=expected.examinees.schema)
    # An omission scores as a wrong answer does, but is no response.
    assert_frame_equal(table.drop("responses"), expected.examinees.drop("responses"))
    assert_frame_equal(pl.read_csv("s/indices.csv"), expected.indices)
    assert summary_of("s")["settings"]["omitted"] == ["O"]


def test_score_can_keep_to_some_items():
    gdmkit.fit("r.csv", "q.csv", out="o")
    RESPONSES[:, :5].write_csv("short.csv")
    run("score", "o", "r.csv", "--items", "E1:E4", "--out", "chosen")
    run("score", "o", "short.csv", "--out", "short")
    assert contents("chosen") == contents("short")
