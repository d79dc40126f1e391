"""A spec file can do all that `fit` can, and the one that a run writes repeats it."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path

import gdmkit
import polars as pl
import pytest
import tomli_w
from gdmkit.cli import app
from gdmkit.options.commands import FitOptions
from gdmkit.options.declaration import declared
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

from tests.io.test_io_properties import damaged, seeded
from tests.support.files import contents, here, run, says, small_test, summary_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")
SPEC_KEYS = declared(FitOptions).keys() - {"spec"}
FILES = "responses = 'r.csv'\nq = 'q.csv'\n"


def test_every_option_of_fit_is_a_documented_key():
    options = {parameter.name for parameter in get_command(app).commands["fit"].params} - {"spec"}
    assert options <= SPEC_KEYS
    page = (Path(__file__).parents[2] / "docs/spec.md").read_text("utf-8")
    assert set(re.findall(r"`(\w+)`", page)) >= SPEC_KEYS


def test_paths_are_relative_to_the_spec_and_an_option_overrides_its_key():
    Path("plans").mkdir()
    Path("plans/a.toml").write_text("responses='../r.csv'\nq='../q.csv'\nout='o'\nmodel='dina'\nse=false\n")
    assert run("fit", "--spec", "plans/a.toml").exit_code == 0
    assert run("fit", "r.csv", "--q", "q.csv", "--model", "dina", "--no-se", "--out", "typed").exit_code == 0
    assert contents("plans/o") == contents("typed")
    run("fit", "--spec", "plans/a.toml", "--model", "dino", "--se", "--out", "other")
    assert summary_of("other")["model"] == "dino"
    assert pl.read_csv("other/items.csv")["se"].is_not_null().all()
    assert [record["role"] for record in summary_of("other")["inputs"]] == ["responses", "q", "spec"]


def test_an_empty_option_takes_back_a_key():
    Path("a.toml").write_text(FILES + "group = 'lost'\nkey = 'lost.csv'\nanchor = 'lost.json'\n")
    assert run("fit", "--spec", "a.toml", "--group=", "--key=", "--anchor=", "--out", "o").exit_code == 0
    assert not {"group", "key", "anchor"} & tomllib.loads(Path("o/spec.toml").read_text()).keys()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modle = 'dina'", ["a.toml: modle: unknown key", "'model'"]),
        ("[[fixed]]\nitem = 'E1'\nvalue = 1", ["fixed.0.item", "'items'"]),
        ("model = 'dinah'\nstarts = 0", ["'dinah'", "'dina'", "starts"]),
        ("levels = '1,1'", ["levels", "higher than the last"]),
        ("key = 3", ["key", "name of a file"]),
        ("model = dina", ["not valid TOML", "line 3"]),
        ("max-iterations = 5\nmax_iterations = 6", ["twice"]),
        ("[estimation]\nstarts = 2", ["estimation", "top of the file"]),
        ('key = "C:\\data\\key.csv"', ["not valid TOML", "single quotes"]),
    ],
)
def test_a_faulty_spec_is_refused(text, words):
    Path("a.toml").write_text(FILES + text)
    result = run("fit", "--spec", "a.toml", "--out", "o")
    assert result.exit_code == 2 and not Path("o").exists()
    says(result.stderr, *words)


def test_an_unknown_keyword_gets_the_nearest():
    with pytest.raises(gdmkit.InputError, match="nearest names are 'weight'"):
        gdmkit.fit("r.csv", "q.csv", weights="w")


@pytest.mark.parametrize(
    "options",
    [
        {"model": "dina", "hierarchy": "A>B", "cutoff": ["A=0.7"], "indifference": 0.05, "format": "parquet"},
        {"model": "lca", "q": None, "items": "E1:E6", "classes": 2, "starts": 3, "seed": 7},
        {"model": "2pl", "levels": "-3:3:9", "group": "g", "weight": "w", "reference_group": "y"},
        {
            "levels": {"A": [0, 1, 2]},
            "structure": "loglinear",
            "monotone": True,
            "prior": 1,
            "cui_draws": 200,
        },
        {"group": "g", "free": "E2", "fixed": {"items": ["E1"], "parameter": "intercept", "value": 0}},
        {"equal": {"items": ["E1", "E3"], "parameter": "slope_*"}, "item_models": {"E8": "dina"}},
        {"designs": {"E7": lambda q, a: min(q * a)}, "missing": 9, "highest_scores": {"E1": 2}},
        {"key": "key.csv", "omitted": "", "not_reached": 8, "bootstrap": 3},
        {"anchor": "first"},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_written_spec_repeats_the_result(here, options, monkeypatch):  # noqa: F811
    extra = {"g": pl.Series(["x", "y"] * 150), "w": pl.Series([0.5, 1, 2] * 100)}
    here.with_columns(**extra).write_csv("r.csv")
    Path("key.csv").write_text("item,key\nE1,1\n")
    if "anchor" in options:
        options = {
            "anchor": gdmkit.load(gdmkit.fit("r.csv", "q.csv", items="E1:E6", out="first") and "first")
        }
    gdmkit.fit("r.csv", **{"q": "q.csv", "out": "o", "tolerance": 1e-3} | options)
    first, spec = contents("o"), Path("o/spec.toml").read_text()
    monkeypatch.chdir("o")
    assert run("fit", "--spec", "spec.toml").exit_code == 0
    assert contents(".") == first and Path("spec.toml").read_text() == spec


def test_the_written_spec_names_what_was_in_no_file():
    gdmkit.fit(small_test()[0], "q.csv", key=pl.DataFrame({"item": ["E1"], "key": [1]})).write("o")
    assert Path("o/spec.toml").read_text().splitlines()[0].endswith("give these again: key, responses")


SAMPLE = b"model = 'gdm'\nlevels.A = '0:2:3'\nmissing = [9]\n[[fixed]]\nitems = ['E1']\nvalue = 1\n"
ATOMS = ["", "*", "A", "E1", "E1:E4", "id", "A>B", "0,1", "q.csv", "dina", "lca", "min", "normal", "\0", "~x"]
values = st.recursive(
    st.sampled_from([*ATOMS, -1, 0, 1, 2, 0.5, 1e300, float("nan"), 2**70, True]) | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["*", "A", "E1", "items", "value"]), inner, max_size=2)
    ),
    max_leaves=3,
)
KEYS = sorted(SPEC_KEYS - {"scheduler", "out"})


def fit_or_refuse(content):
    Path("any.toml").write_bytes(content)
    with suppress(gdmkit.InputError):
        result = gdmkit.fit("r.csv", "q.csv", spec="any.toml", se=False, cui=False, max_iterations=2)
        assert result.summary.log_likelihood < 0


def test_any_bytes_or_values_as_a_spec():
    @settings(seeded, max_examples=60)
    @given(st.binary(max_size=30) | damaged([SAMPLE]))
    def any_bytes(content):
        fit_or_refuse(content)

    @settings(seeded, max_examples=100)
    @given(st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=2))
    def any_values(table):
        fit_or_refuse(tomli_w.dumps(table).encode())

    any_bytes()
    any_values()
