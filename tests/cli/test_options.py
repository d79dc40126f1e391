"""An option is declared once, and that serves the command line, Python's types and the manual."""

import inspect
import re
from pathlib import Path

import gdmkit
import pytest
from gdmkit.options.commands import FitOptions
from gdmkit.options.declaration import Option, Options, declared, taking

from tests.support.files import here, run  # noqa: F401

ROOT = Path(__file__).parents[2]
MISTAKES = """
import gdmkit, numpy, polars
fit = gdmkit.fit("r.csv", "q.csv", model="dina", starts=3, missing=[9], levels=[0, 1], cutoff=0.7)
gdmkit.fit([polars.DataFrame(), numpy.eye(2)], q=polars.DataFrame(), anchor=fit)
gdmkit.score(model=fit.model, responses="r.csv").examinees
fit.model.simulate(100, 2).responses
gdmkit.fit("r.csv", modle="dina")
gdmkit.fit("r.csv", starts="many")
gdmkit.diagnose(fit, "r.csv", alpha="small")
fit.model.score("r.csv", starts=3)
"""


def test_a_type_checker_rejects_just_the_wrong_keywords(tmp_path, monkeypatch):
    from mypy import api

    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("MYPYPATH", "python")
    (script := tmp_path / "user.py").write_text(MISTAKES)
    report = api.run([str(script)])[0]
    assert re.findall(r"user.py:(\d+): error", report) == ["7", "8", "9", "10"], report


def test_one_declaration_gives_a_validated_keyword():
    class Toy(Options):
        draws: Option[int, int] = Option("N", "Draws.", default=5, bounds={"ge": 1})

    double = taking(Toy)(lambda options: 2 * options.draws)
    assert (double(), double(draws="4"), double(draws=None)) == (10, 8, 10)
    with pytest.raises(gdmkit.InputError, match=r"draws: .* greater than or equal to 1"):
        double(draws=0)
    with pytest.raises(gdmkit.InputError, match=r"no option 'drawz'.*'draws'"):
        double(drawz=1)


def test_help_shows_the_keywords_of_a_function():
    parameters = inspect.signature(gdmkit.fit).parameters
    assert list(parameters)[:2] == ["responses", "q"] and parameters.keys() == declared(FitOptions).keys()
    assert parameters["starts"].annotation == int | None


def test_the_flags_stand_under_headings():
    text = run("fit", "--help").stdout
    assert re.search(r"\nThe model:\n  --q .*\nReading the responses:\n.*--missing", text, re.DOTALL)


@pytest.mark.usefixtures("here")
def test_an_option_of_one_value_is_given_once():
    result = run("fit", "r.csv", "--q", "q.csv", "--group", "a", "--group", "b", "--out", "o")
    assert result.exit_code == 2 and "--group takes one value" in result.stderr


def test_the_manual_marks_just_the_keys_that_have_no_flag():
    marked = re.findall(r"^\| `(\w+)` †", (ROOT / "docs/spec.md").read_text("utf-8"), re.MULTILINE)
    assert set(marked) == {name for name, option in declared(FitOptions).items() if not option.flag}
