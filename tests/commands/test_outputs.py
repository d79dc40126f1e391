"""The names, columns and keys on which scripts rely."""

import hashlib
import json
import re
import shlex
from math import log
from pathlib import Path

import gdmkit
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import contents, here, run, small_test, summary_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")
START = ["id", "group", "status"]
PROFILE = ["profile", "profile_probability", "accuracy", "consistency", "undetermined"]
HEADERS = {
    "items": "item,parameter,estimate,se",
    "profiles": "group,profile,probability",
    "skills": "group,skill,level,proportion,se",
    "indices": "group,target,index,method,estimate,lower,upper",
}


def per_skill(*suffixes, skills="AB"):
    return [f"{skill}_{suffix}" for skill in skills for suffix in (*suffixes, "percent_correct")]


def test_the_files_of_fit_and_score():
    assert run("fit", "r.csv", "--q", "q.csv", "--out", "o").exit_code == 0
    for name, header in HEADERS.items():
        assert Path(f"o/{name}.csv").read_text().splitlines()[0].startswith(header)
    assert json.loads(Path("o/model.json").read_text())["format_version"] == 2
    items, indices = pl.read_csv("o/items.csv"), pl.read_csv("o/indices.csv")
    assert items.filter(item="E8")["parameter"].to_list() == ["intercept", "slope_A", "slope_B"]
    assert set(pl.read_csv("o/profiles.csv")["profile"]) == {"0 0", "0 1", "1 0", "1 1"}
    assert set(indices["target"]) == {"profile", "A", "B"}
    assert (set(indices["group"]), set(indices["method"])) == (
        {"all"},
        {"wang", "cui", "corrected", "johnson-sinharay"},
    )
    assert run("score", "o/model.json", "r.csv", "--out", "s").exit_code == 0
    assert contents("s").keys() == {"examinees.csv", "indices.csv", "confusion.csv"}
    assert all(contents("s")[name] == contents("o")[name] for name in ("examinees.csv", "confusion.csv"))
    # Only the fit's intervals include the estimation of the parameters from these same examinees.
    assert pl.read_csv("s/indices.csv")[:, :5].equals(indices[:, :5])
    assert summary_of("s")["log_likelihood"] == pytest.approx(summary_of("o")["log_likelihood"], rel=1e-12)


def test_the_summary():
    run("fit", "r.csv", "--q", "q.csv", "--seed", 5, "--out", "o")
    summary = summary_of("o")
    deviance, parameters = -2 * summary["log_likelihood"], 8 + 10 + 3
    expected = {
        "deviance": deviance,
        "log_penalty": summary["log_likelihood"] / 300,
        "parameters": parameters,
        "aic": deviance + 2 * parameters,
        "bic": deviance + log(300) * parameters,
        "examinees": 300,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)
    assert summary["converged"] is True and summary["iterations"] > 1 and summary["warnings"] == []
    assert all(
        summary["seconds"][phase] > 0 for phase in ("read", "fit", "standard_errors", "score", "write")
    )
    assert (summary["settings"]["seed"], summary["version"]) == (5, gdmkit.__version__)
    assert {record["name"]: record["sha256"] for record in summary["inputs"]} == {
        name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("r.csv", "q.csv")
    }


def test_an_examinees_columns_mean_what_they_say(here):  # noqa: F811
    responses = here.with_columns(
        pl.when(pl.int_range(300) % 2 == 0).then(pl.col("E1", "E3", "E5", "E7", "E8"))
    )
    result = gdmkit.fit(responses, "q.csv", model="dina")
    table, items = result.examinees, result.items.pivot("parameter", index="item", values="estimate")
    profiles = np.array([profile.split() for profile in result.profiles["profile"]], int)
    masters = (profiles[:, None] >= pl.read_csv("q.csv")["A", "B"].to_numpy()).all(axis=2)
    right = np.where(masters, 1 - items["slip"].to_numpy(), items["guess"].to_numpy())
    scores = responses.drop("id").to_numpy()[:, None]
    joint = (
        np.nanprod(scores * right + (1 - scores) * (1 - right), axis=2)
        * result.profiles["probability"].to_numpy()
    )
    posterior = joint / joint.sum(axis=1, keepdims=True)
    assert result.summary.log_likelihood == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert table["profile"].equals(result.profiles["profile"].gather(posterior.argmax(axis=1)))
    assert np.array_equal(table["A_level", "B_level"], profiles[posterior.argmax(axis=1)])
    for column, expected in {
        "profile_probability": posterior.max(axis=1),
        "accuracy": posterior.max(axis=1),
        "consistency": (posterior**2).sum(axis=1),
        "A_probability": posterior @ profiles[:, 0],
    }.items():
        assert table[column].to_numpy() == pytest.approx(expected, abs=1e-6)
    percent = responses.select(A_percent_correct=100 * pl.mean_horizontal("E1", "E3", "E5", "E7", "E8"))
    assert_frame_equal(table.select("A_percent_correct"), percent)


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, PROFILE + per_skill("level", "probability")),
        ({"levels": "0,1,2", "structure": "loglinear"}, PROFILE + per_skill("level", "mean", "sd")),
        ({"model": "2pl", "q": None}, per_skill("mean", "sd", skills=["theta"])),
        ({"model": "lca", "q": None, "classes": 2}, ["class", "class_probability"]),
        ({"classes": 2}, [*PROFILE, "class", "class_probability", *per_skill("level", "probability")]),
    ],
)
def test_the_frames_are_the_files_and_the_manual_has_every_name(options, columns):
    result = gdmkit.fit("r.csv", **{"q": "q.csv", "starts": 1, "tolerance": 1e-2, "out": "o"} | options)
    assert result.examinees.columns == [*START, *columns, "responses", "points", "points_possible"]
    result.write("again")
    assert contents("again") == contents("o")
    page = set(re.findall(r"[\w.]*\w", (Path(__file__).parents[2] / "docs/outputs.md").read_text("utf-8")))
    assert {*contents("o"), *summary_of("o"), *summary_of("o")["seconds"]} <= page
    for path in Path("o").glob("*.csv"):
        frame = getattr(result, path.stem)
        assert_frame_equal(pl.read_csv(path, schema=frame.schema), frame)
        assert not re.search(r"\b(NaN|inf)\b", path.read_text())
        assert {re.sub("^(A|B|theta)_", "_", name) for name in frame.columns} <= page


def test_the_examinees_lazily_and_as_parquet():
    result = gdmkit.fit("r.csv", "q.csv", out="o")
    query = result.scan_examinees().filter(pl.col("A_level") == 1).select("id").head(7)
    assert query.collect().equals(result.examinees.filter(A_level=1).select("id").head(7))
    result.write("o", format="parquet")
    assert pl.read_parquet("o/examinees.parquet").equals(result.examinees)
    assert not Path("o/examinees.csv").exists() and summary_of("o")["settings"]["format"] == "parquet"


def test_paths_frames_and_arrays_give_one_result(here):  # noqa: F811
    expected, q = gdmkit.fit("r.csv", "q.csv").summary.log_likelihood, pl.read_csv("q.csv")
    for given in [
        (here, q),
        (here.lazy(), Path("q.csv")),
        (pd.read_csv("r.csv"), pd.read_csv("q.csv", index_col=0)),
        (here.drop("id").to_numpy(), q.drop("item").to_numpy()),
        (Path().glob("r*.csv"), q),
        (map(Path, ["r.csv"]), q),
    ]:
        assert gdmkit.fit(*given, se=False, cui=False).summary.log_likelihood == expected
    with Path("r.csv").open() as file, pytest.raises(gdmkit.InputError, match="Expected a path"):
        gdmkit.fit(file, q)


def test_a_fit_that_has_not_converged_is_written_and_exits_3():
    result = run("fit", "r.csv", "--q", "q.csv", "--max-iterations", 2, "--out", "o")
    assert result.exit_code == 3 and "--max-iterations" in result.stderr
    assert (summary_of("o")["converged"], summary_of("o")["iterations"]) == (False, 2)


def test_the_demo_prints_a_command_that_repeats_it():
    result = run("demo", "--out", "my demo")
    first, program, *arguments = contents("my demo"), *shlex.split(result.stdout.splitlines()[-1])
    assert result.exit_code == 0 and program == "gdmkit"
    assert run(*arguments).exit_code == 0 and contents("my demo") == first
    truth, found = (pl.read_csv(f"my demo/{name}.csv") for name in ("truth", "examinees"))
    assert (truth["profile"] == found["profile"]).mean() == pytest.approx(found["accuracy"].mean(), abs=0.03)
