"""One data set gives one result in whatever form it is saved, and no clean file is refused."""

import gzip
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pyreadstat
import pytest
from gdmkit.io.qmatrix import read_q
from polars.testing import assert_frame_equal

from tests.support.files import NA, contents, read, refusal, run, says, small_test, summary_of
from tests.support.workbooks import rows_of, write_book

RESPONSES, Q = small_test(90)
QUICK = {"model": "dina", "se": False, "cui": False, "starts": 1, "threads": 1}


def as_text(frame, separator, header=True, row_names=False, blank="NA", pad=0):
    """With `row_names`, as R's write.table has it: quoted names, and no field above the first column."""
    rows = [[blank if cell is None else str(cell) for cell in row] for row in frame.rows()]
    names = frame.columns
    if row_names:
        names, rows = [f'"{name}"' for name in names[1:]], [[f'"{first}"', *rest] for first, *rest in rows]
    lines = [names, *rows] if header else rows
    return "".join(separator.join(cell.rjust(pad) for cell in line) + "\n" for line in lines)


def write_table(random, frame, path, kind, header):
    if kind == "text":
        separator = random.choice([",", ";", "\t", "|", " ", "   ", " \t"])
        blank = random.choice(["NA", "."] if " " in separator else ["NA", "", "."])
        row_names = frame.columns[0] in ("id", "item") and frame.width > 4 and random.random() < 0.4
        text = as_text(frame, separator, header, row_names, blank, pad=random.choice([0, 7]))
        if header and random.random() < 0.3:
            text = "Spring sitting, form 2\n\n" + text
        content = text.replace("\n", random.choice(["\n", "\r\n", " \n"])).encode(
            random.choice(["utf-8", "utf-8-sig", "utf-16"])
        )
        path.write_bytes(gzip.compress(content) if random.random() < 0.2 else content)
    elif kind == "xlsx":
        halves = frame[: len(frame) // 2], frame[len(frame) // 2 :]
        write_book(path, {f"class {n}": rows_of(half)[not header :] for n, half in enumerate(halves)})
    elif kind == "parquet":
        frame.write_parquet(path)
    else:
        getattr(pyreadstat, f"write_{kind}")(frame, path)


def write_responses(random, frame, folder):
    """The frame in a random form, and the options that say which."""
    kind = random.choice(["text"] * 5 + ["xlsx", "parquet", "sav", "dta", "xport"])
    header = kind not in ("text", "xlsx") or random.random() < 0.6
    name = random.choice(["id", "id", "student_id"])
    frame, options = frame.rename({"id": name}), {"group": "g", "weight": "w"}
    if random.random() < 0.3:
        item, response = [("item", "resp"), ("what", "how")][random.integers(2)]
        frame = frame.unpivot(index=[name, "g", "w"], variable_name=item, value_name=response).sort(
            name, maintain_order=True
        )
        options |= {"long": True, "long_columns": [item, response] if item == "what" else []}
    elif header:
        frame = frame.select(name, *random.permutation(frame.columns[1:]))
    if not header:
        options |= {"header": False, "id": "V1", "group": "V2", "weight": "V3"}
        if "long" in options:
            options["long_columns"] = ["V4", "V5"]
    suffix = {"text": "txt", "xport": "xpt"}.get(kind, kind)
    split = random.choice(["one", "parts", "hive"] if header else ["one", "parts"])
    if split == "hive":
        parts = {f"g={g}/0": part.drop("g") for (g,), part in frame.group_by("g")}
    else:
        size = len(frame) if split == "one" else len(frame) // 3
        parts = {f"part-{n + 9:x}": part for n, part in enumerate(frame.iter_slices(size))}
    seed = random.integers(2**32)
    for stem, part in parts.items():
        (folder / stem).parent.mkdir(parents=True, exist_ok=True)
        write_table(np.random.default_rng(seed), part, folder / f"{stem}.{suffix}", kind, header)
    return options


@pytest.mark.parametrize("seed", range(60))
def test_random_combinations_of_the_forms_give_one_result(tmp_path, seed):
    random, row = np.random.default_rng(seed), pl.int_range(90)
    frame = RESPONSES.select(
        id=pl.format("p{}", row + 100),
        g=row // 30,
        w=1 + row % 4 / 4,
        **{item: pl.when((row + j) % 11 > 0).then(item) for j, item in enumerate(Q["item"])},
    )
    options = write_responses(random, frame, tmp_path / "responses")
    write_table(random, Q.with_columns(C=1, D=1), tmp_path / "q", "text", header=random.random() < 0.5)
    result, expected = (
        read(tmp_path / "responses", q=tmp_path / "q", **options),
        read(frame, q=Q, group="g", weight="w"),
    )
    assert read_q(tmp_path / "q").entries[:, :2].tolist() == read_q(Q).entries.tolist()
    assert (result.items, result.scores, result.warnings) == (expected.items, expected.scores, [])
    assert result.ids.equals(expected.ids) and result.groups.equals(expected.groups)
    assert result.weights.tolist() == expected.weights.tolist()


def test_ecpe_in_each_form_gives_the_result_of_the_csv(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, q = data("ecpe")
    frame, table = pl.read_csv(path), pl.read_csv(q)
    Path("spaces.dat").write_text(as_text(frame, " ", pad=5))
    Path("bare.dat").write_text(as_text(frame.drop("id"), " ", header=False))
    Path("r.txt").write_text(as_text(frame, " ", row_names=True))
    Path("q.txt").write_text(as_text(table, " ", row_names=True))
    frame.rename({"id": "user_id"}).unpivot(index="user_id", variable_name="was", value_name="wie").write_csv(
        "long.csv"
    )
    pyreadstat.write_dta(frame, "r.dta")
    pyreadstat.write_xport(frame, "r.xpt")
    write_book("r.xlsx", {f"c{n}": rows_of(part) for n, part in enumerate(frame.iter_slices(1000))})
    frame.with_columns(batch=pl.col("id") // 250).write_parquet("hive", partition_by="batch")
    quick = ["--model", "dina", "--no-cui", "--no-se", "--starts", 1, "--threads", 1]
    run("fit", path, "--q", q, *quick, "--out", "csv")
    expected = contents("csv")
    del expected["model.json"]
    for form in (
        "spaces.dat",
        "bare.dat --no-header",
        "r.txt",
        "long.csv --long-columns was,wie",
        "r.dta",
        "r.xpt",
        "r.xlsx",
        "hive",
    ):
        assert run("fit", *form.split(), "--q", "q.txt", *quick, "--out", "o").exit_code == 0, form
        assert expected.items() <= contents("o").items(), form
        assert summary_of("o")["log_likelihood"] == summary_of("csv")["log_likelihood"]


@pytest.mark.parametrize(
    "content",
    [
        "1 0\n0 1\n1 1\n",
        "1,\n,1\n1,1\n",
        "A 1 0\nB 0 1\nC 1 1\n",
        "A,1,\nB,,1\nC,1,1\n",
        "  1.0\t 0.0\n  0.0\t 1.0\n  1.0\t 1.0\n",
    ],
)
def test_a_q_matrix_with_no_header(save, content):
    q = read_q(save(content))
    assert (q.skills, q.entries.tolist()) == (["skill_1", "skill_2"], [[1, 0], [0, 1], [1, 1]])
    assert q.items == (list("ABC") if "A" in content else None)


@pytest.mark.parametrize("header", ["item,1,2", "Aufgabe,1,2", ",0,1"])
def test_skills_that_are_called_by_numbers(save, header):
    q = read_q(save(f"{header}\nA,1,0\nB,0,1\n"))
    assert (q.items, q.skills) == (["A", "B"], header.split(",")[1:])


def test_a_model_reads_the_next_file_with_no_header(save):
    frame = RESPONSES.select("id", pl.lit(14).alias("age"), *Q["item"])
    path = save(as_text(frame, " ", header=False))
    says(refusal(path, q=Q, header=False), "9 item columns", "--items")
    fit = gdmkit.fit(path, Q, header=False, items="V3:V10", **QUICK)
    assert fit.examinees["id"].equals(RESPONSES["id"]) and fit.summary.items == Q["item"].to_list()
    for source in (path, save(RESPONSES.write_csv(), "named.csv")):
        assert_frame_equal(fit.model.score(source, cui=False).examinees, fit.examinees)
    one = fit.model.score(save("p0,14,1,0,,,,,,\n", "one.csv"), cui=False).examinees
    assert_frame_equal(one, fit.model.score({"id": "p0", "E1": 1, "E2": 0}, cui=False).examinees)
    with pytest.raises(gdmkit.InputError, match=r"9 columns.*--items"):
        fit.model.score(save(as_text(RESPONSES, " ", header=False), "narrow.dat"))


def test_spaces_and_empty_cells(save):
    assert read(save("id A B\nx 1 \ny  0\nz 0 1\n")).scores == [[1, NA], [NA, 0], [0, 1]]
    says(refusal(save("id  A  B\n x  1  0\n y     0\n z  0  1\n")), "row 3", "too few", "--layout")
    assert read(save('"id" "A b"\n"Doe,  J" 1\n"Roe" 0\n')).ids.to_list() == ["Doe,  J", "Roe"]
    assert read(save("Item one\n1\n0\n")).items == ["Item one"]
    assert read(save("1,0,\n0,1,\n"), header=False).items == ["V1", "V2"]


def test_a_column_with_cells_and_no_name(save):
    path = save(",,A,,B,C,D,E,F\nann,p1,1,,0,1,1,1,1\nbo,p1,0,,1,0,0,0,0\nann,p2,0,,1,1,1,1,1\n")
    says(refusal(path), "column 'V1'", "--items")
    assert read(path, id="V2", facets=["V1"], items=["A"]).scores == [[1, 0], [0, NA]]
    assert read(save("id,A,,B\nx,1,0,0\ny,0,1,1\n")).items == ["A", "V3", "B"]


def test_a_header_that_lacks_its_last_name_is_not_taken_for_row_names(save):
    says(refusal(save(RESPONSES.write_csv().replace(",E8", "", 1))), "too many fields")


def test_one_examinee_from_python():
    model = gdmkit.fit(RESPONSES, Q, **QUICK).model
    scores = RESPONSES.drop("id")
    expected = model.score(scores[:2], cui=False).examinees
    for source in (scores[:2].to_dicts(), scores[:2].rows(), scores[:2].to_dict(as_series=False)):
        assert_frame_equal(model.score(source, cui=False).examinees, expected)
    for source in (scores.row(0, named=True), scores.to_numpy()[0], list(scores.row(0))):
        assert_frame_equal(model.score(source, cui=False).examinees, expected[:1])


def clean_file(random):
    """A sitting of any size and kind, and its options."""
    examinees, items = int(10 ** random.uniform(1, 4)), int(random.integers(3, 40))
    highest = random.choice([1, 1, 2, 3, 4], items) if random.random() < 0.5 else np.ones(items, int)
    logits = random.normal(size=(examinees, 1)) + random.normal(0, 0.7, items)
    scores = random.binomial(highest, 1 / (1 + np.exp(-logits))).astype(float)
    scores[:5] = np.arange(5)[:, None].clip(0, highest)  # The rule on unused scores is not under test.
    scores[5:][random.random((examinees - 5, items)) < random.choice([0, 0.05, 0.3])] = np.nan
    names = [random.choice(["item{}", "Q{:02}", "V{}"]).format(j + 1) for j in range(items)]
    frame, options = pl.DataFrame(scores, names, orient="row").fill_nan(None).cast(pl.Int8), {}
    if random.random() < 0.7:
        frame.insert_column(0, pl.Series("id", random.permutation(examinees) + 1))
    if random.random() < 0.5:
        weights = (
            random.lognormal(random.choice([0, 5]), 0.7, examinees).round(random.choice([0, 2, 3, 6])) + 1
        )
        frame, options = frame.with_columns(weight=weights), {"weight": "weight"}
    return frame, options | {"trailing_not_reached": random.random() < 0.4}, names


def test_no_clean_file_is_refused(tmp_path):
    random = np.random.default_rng(1)
    for number in range(200):
        frame, options, names = clean_file(random)
        frame.write_csv(path := tmp_path / "r.csv")
        q = pl.DataFrame({"item": names, "s": 1}) if number % 2 else None
        result = read(path, q=q, **options)
        assert result.items == names and "weights_like_counts" not in [f.code for f in result.findings]
        assert np.count_nonzero(result.answered) == len(
            frame.filter(pl.any_horizontal(pl.col(names).is_not_null()))
        )
