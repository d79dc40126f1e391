"""What users stored with release 0.1.0 still opens, and what its manual named still exists. See README.md."""

import hashlib
import inspect
import json
import re
import shlex
import shutil
import tarfile
import tomllib
from pathlib import Path

import gdmkit
import polars as pl
import pytest
from gdmkit.cli import app
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

HERE = Path(__file__).parent
CHECKSUMS = {
    "0.1.0.tar.gz": "9a1ad3fdc73ef6d58f41232cbaf3acaabdf85f4adda01207c3ab7c71fb4ab568",
    "commands.txt": "7e3e88eb3c91a774ed4bdaa6d813e98ebbaa96a8fd9b8753afbbefda95e0431d",
    "names.json": "9c1fed78a42b55df2d93e3c823ab050cc1111a883abfffd11bffd447fdc7e598",
}
WRITTEN_IN = "/data/release"
NAMES = json.loads((HERE / "names.json").read_text("utf-8"))
COMMANDS = [shlex.split(line) for line in (HERE / "commands.txt").read_text("utf-8").splitlines()]
FITS = [command[-1] for command in COMMANDS if command[0] == "fit"]
SCORINGS = {command[-1]: command[1:3] for command in COMMANDS if command[0] == "score"}
OTHER_COMMANDS = [command for command in COMMANDS if command[0] != "fit"]
# As far below a stored maximum as the stopping rule may leave a fit.
SHORTFALL = 0.001


def unpack(folder):
    with tarfile.open(HERE / "0.1.0.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The release's files, as if it had run in this folder. Tests only read here."""
    folder = unpack(tmp_path_factory.mktemp("release"))
    for path in (*folder.glob("*/*.json"), *folder.glob("*/spec.toml")):
        path.write_text(path.read_text("utf-8").replace(WRITTEN_IN, folder.as_posix()), "utf-8")
    return folder


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def read_table(path):
    return pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)


def examinees_of(folder):
    return read_table(next(folder.glob("examinees.*")))


def key_paths(value, above=""):
    """Every key of a JSON document, such as `/starts/tried`."""
    if isinstance(value, list):
        return {path for entry in value for path in key_paths(entry, above)}
    if not isinstance(value, dict):
        return set()
    paths = {f"{above}/{key}" for key in value}
    return paths.union(*(key_paths(entry, f"{above}/{key}") for key, entry in value.items()))


def assert_keeps_names(old, new):
    """A new table begins with the old one's columns, and a new JSON file has the old one's keys."""
    assert new.is_file()
    if old.suffix in (".csv", ".parquet"):
        columns = read_table(old).columns
        assert read_table(new).columns[: len(columns)] == columns, old.name
    elif old.suffix == ".json" and "gdmkit_version" not in read_json(
        old
    ):  # A model file has its own version.
        # Why a figure is missing depends on the version.
        keys = {path for path in key_paths(read_json(old)) if not path.startswith("/reasons/")}
        assert keys - key_paths(read_json(new)) == set(), old.name


def files_of(command, folder):
    return read_json(folder / ".gdmkit.json")["files"][command]


def assert_same_scores(scores, folder):
    expected = examinees_of(folder)
    examinees = scores.examinees[:, : expected.width]
    assert_frame_equal(examinees, expected.cast(examinees.schema), rel_tol=1e-9, abs_tol=1e-9)
    log_likelihood = read_json(folder / "summary.json")["log_likelihood"]
    assert scores.summary.log_likelihood == pytest.approx(log_likelihood, rel=1e-10)
    keys = ["group", "target", "index", "method"]
    indices = pl.read_csv(folder / "indices.csv").filter(pl.col("method") != "cui").select(*keys, "estimate")
    again = indices[keys].join(scores.indices, on=keys, how="left", maintain_order="left")
    assert_frame_equal(again[indices.columns], indices, abs_tol=1e-9)


@pytest.mark.parametrize("name", CHECKSUMS)
def test_the_stored_files_are_never_rewritten(name):
    assert hashlib.sha256((HERE / name).read_bytes()).hexdigest() == CHECKSUMS[name]


@pytest.mark.parametrize("name", FITS)
def test_an_old_model_file_repeats_the_scores_of_its_fit(stored, name, tmp_path):
    responses = read_json(stored / name / "summary.json")["settings"]["responses"]
    model = gdmkit.load(stored / name / "model.json")
    assert_same_scores(model.score(responses, cui=False), stored / name)
    model.save(tmp_path / "model.json")
    assert_same_scores(gdmkit.score(tmp_path / "model.json", responses, cui=False), stored / name)


@pytest.mark.parametrize("name", SCORINGS)
def test_an_old_model_file_scores_a_later_sitting_as_before(stored, name):
    model, responses = SCORINGS[name]
    assert_same_scores(gdmkit.score(stored / model, stored / responses, cui=False), stored / name)


def assert_repeats(summary, folder):
    before = read_json(folder / "summary.json")
    assert summary["parameters"] == before["parameters"]
    assert summary["log_likelihood"] >= before["log_likelihood"] - SHORTFALL


@pytest.mark.parametrize("name", FITS)
def test_an_old_spec_repeats(stored, name, tmp_path):
    run("fit", "--spec", stored / name / "spec.toml", "--out", tmp_path)
    assert_repeats(read_json(tmp_path / "summary.json"), stored / name)
    for file in files_of("fit", stored / name):
        assert_keeps_names(stored / name / file, tmp_path / file)
    parameters = ["item", "parameter"]
    old, new = (read_table(folder / "items.csv")[parameters].rows() for folder in (stored / name, tmp_path))
    assert set(old) <= set(new)


@pytest.mark.parametrize("name", ["constrained", "mixed"])
def test_a_spec_that_a_user_wrote_repeats(stored, name):
    summary = gdmkit.fit(spec=stored / "inputs" / f"{name}.toml", se=False, cui=False).summary
    assert_repeats({key: getattr(summary, key) for key in ("parameters", "log_likelihood")}, stored / name)


def test_an_old_spec_repeats_into_its_own_folder(stored, tmp_path):
    folder = shutil.copytree(stored / "gdm", tmp_path / "gdm")
    run("fit", "--spec", folder / "spec.toml")
    assert_repeats(read_json(folder / "summary.json"), stored / "gdm")
    assert not (folder / "item_fit.csv").exists()  # It was of the old model.


def test_every_spec_key_is_still_a_keyword(stored):
    """The stored specs use all the keys but these, and each of them is given once from Python."""
    not_stored = {"id": "id", "resume": False, "scheduler": None}
    unseen = set(NAMES["spec_keys"]) - not_stored.keys() - {"out"}
    for name in FITS:
        keywords = tomllib.loads((stored / name / "spec.toml").read_text("utf-8"))
        if unseen & keywords.keys():
            unseen -= keywords.keys()
            summary = gdmkit.check(**keywords | not_stored | {"out": None}).summary
            assert summary.parameters == read_json(stored / name / "summary.json")["parameters"]
    assert unseen == set()


@pytest.mark.parametrize("command", OTHER_COMMANDS, ids=lambda command: f"{command[0]} {command[-1]}")
def test_the_other_commands_write_the_released_files_and_columns(stored, command, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    outputs = [
        command[at + 1] for at, word in enumerate(command) if word in ("--out", "--truth", "--statistics")
    ]
    first = min(command.index(flag) for flag in ("--out", "--statistics") if flag in command)
    run(*command[:first], *(tmp_path / word if word in outputs else word for word in command[first:]))
    for output in outputs:
        if (stored / output).is_dir():
            for file in files_of(command[0], stored / output):
                assert_keeps_names(stored / output / file, tmp_path / output / file)
        else:
            assert_keeps_names(stored / output, tmp_path / output)


# The report is slow to draw, so it has one folder of each kind that it treats differently.
@pytest.mark.parametrize(
    "name", ["gdm", "keyed-june", "2pl", "constrained", "facets", "lca", "mixture", "rrum"]
)
def test_an_old_folder_opens_in_the_report(stored, name, tmp_path):
    folder = shutil.copytree(stored / name, tmp_path / name)
    page = gdmkit.report(folder).read_text("utf-8")
    summary = read_json(folder / "summary.json")
    assert all(skill in page for skill in summary["skills"])
    assert summary["inputs"][0]["sha256"][:8] in page
    if (folder / "model_fit.json").exists():
        assert "SRMSR" in page
    if (folder / "survey.json").exists():
        assert read_json(folder / "survey.json")["method"] in page.lower()


@pytest.mark.parametrize("name", [*FITS, *SCORINGS])
def test_an_old_folder_gives_feedback(stored, name, tmp_path):
    row = examinees_of(stored / name).row(1, named=True)
    sheet = gdmkit.feedback(stored / name, row["id"], out=tmp_path / "sheet.html")
    assert row["id"] in (tmp_path / "sheet.html").read_text("utf-8")
    skills = read_json(stored / name / "summary.json")["skills"]
    assert set(skills) <= set(sheet.skills["skill"])
    for skill in skills:
        figure = "probability" if f"{skill}_probability" in row else "mean"
        assert sheet.skills.filter(skill=skill)[figure].item() == float(row[f"{skill}_{figure}"])


def test_old_folders_compare_as_before(stored, monkeypatch):
    monkeypatch.chdir(stored)
    comparison = gdmkit.compare("dina", "gdina")
    files = {"models": "models", "tests": "likelihood_ratio", "agreement": "agreement"}
    for attribute, file in (files | {"correlations": "correlations"}).items():
        expected = read_table(stored / "comparison" / f"{file}.csv")
        table = getattr(comparison, attribute)[: expected.height, : expected.width]
        assert_frame_equal(table, expected.cast(table.schema), rel_tol=1e-9)


def test_an_old_folder_compares_with_a_new_fit(stored):
    fit = gdmkit.fit(spec=stored / "gdm" / "spec.toml", out="", se=False, cui=False)
    comparison = gdmkit.compare(stored / "gdm", fit, names=["old", "new"])
    old, new = comparison.models["log_likelihood"]
    assert new == pytest.approx(old, abs=0.01)
    assert comparison.agreement["agreement"].min() > 0.9


def test_old_folders_open_without_their_responses(tmp_path):
    """Untouched, they name files that are not on this machine."""
    unpack(tmp_path)
    assert "weight" in run("compare", tmp_path / "gdm", tmp_path / "acdm", "--forms").lower()
    assert "carry" in run("feedback", tmp_path / "keyed", "002")
    assert "carry" in gdmkit.report(tmp_path / "dino").read_text("utf-8")


@pytest.mark.parametrize("command", NAMES["flags"])
def test_no_flag_is_lost(command):
    shown = re.findall(r"^  (--[\w-]+)(?: / (--[\w-]+))?", run(command, "--help"), re.MULTILINE)
    assert set(NAMES["flags"][command]) <= {flag for pair in shown for flag in pair}


def test_no_python_name_is_lost():
    assert set(NAMES["python"]) <= set(gdmkit.__all__)
    assert all(getattr(gdmkit, name) for name in NAMES["python"])
    assert issubclass(gdmkit.InputError, ValueError)
    assert issubclass(gdmkit.InputError, gdmkit.GdmkitError)
    for name, parameters in NAMES["plots"].items():
        assert (
            list(inspect.signature(getattr(gdmkit.plots, name)).parameters)[: len(parameters)] == parameters
        )


def assert_has(holder, names):
    assert [name for name in names.split() if not hasattr(holder, name)] == []


def assert_columns(table, columns):
    assert table.columns[: len(columns.split())] == columns.split()


def test_a_fit_and_its_model_keep_their_calls_and_attributes(stored, tmp_path):
    responses, q = stored / "inputs/skills.csv", stored / "inputs/q.csv"
    fit = gdmkit.fit(responses, q, model="dina", se=False, cui=False)
    assert_has(fit, "summary examinees indices confusion model items profiles skills structure")
    assert_has(fit.summary, " ".join(read_json(stored / "dina/summary.json")))
    assert_has(fit.summary.starts, "tried finished reached_best")
    assert_has(fit.summary.seconds, "read fit standard_errors score cui bootstrap write")
    assert_frame_equal(fit.scan_examinees().collect(), fit.examinees)
    fit.write(tmp_path / "fit")

    model = gdmkit.load(tmp_path / "fit")
    assert_has(model, "items profiles save")
    simulation = model.simulate(40, seed=1)
    assert_frame_equal(gdmkit.simulate(model, examinees=40, seed=1).truth, simulation.truth)
    assert_has(model.score(simulation.responses, cui=False), "summary examinees indices confusion write")
    assert_has(gdmkit.plan(model, items="i01:i04"), "indices confusion cdi warnings")
    built = gdmkit.build(items=fit.items, q=q, model="dina", profiles=fit.profiles)
    assert built.profiles["probability"].to_list() == pytest.approx(fit.profiles["probability"].to_list())


def test_the_other_results_keep_their_calls_and_attributes(stored):
    responses, q = stored / "inputs/skills.csv", stored / "inputs/q.csv"
    check = gdmkit.check(responses, q=q, group="region")
    assert_has(
        check.summary, "inputs coding rows examinees ignored_columns warnings notes missing alpha model"
    )
    assert_has(check.summary, "structure parameters profiles equivalence_classes complete identification")
    assert_has(check.summary, "predicted_seconds predicted_bytes available_bytes")
    assert check.items.height == 10
    assert {"booklet", "examinees", "items", "omitted"} <= set(check.booklets.columns)
    assert_columns(check.groups, "group examinees share")
    assert_columns(check.skills, "skill levels items single_skill_items")

    checks = gdmkit.diagnose(stored / "gdm", responses, irt=False, alpha=0.01, min_effect=0.05, pvaf=0.9)
    assert_has(checks, " ".join(Path(file).stem for file in files_of("diagnose", stored / "gdm")))
    assert_has(checks.model_fit, " ".join(read_json(stored / "gdm/model_fit.json")))

    survey = gdmkit.survey(stored / "gdm", responses, zone="zone", half="half", fay=0.5, plausible_values=1)
    assert_has(survey, "estimates differences plausible_values")
    assert survey.summary["method"] == "brr"

    folds = gdmkit.cross_validate(responses, q, model="dina", folds=2)
    assert_has(folds, "folds log_penalty converged")

    sheet = gdmkit.feedback(stored / "gdm", id="002", occurrence=1)
    assert_has(sheet, "notes write")
    assert_columns(sheet.skills, "skill level probability mean sd confidence percent_correct")
    assert_has(gdmkit.compare(stored / "dina", stored / "gdina"), "plot")
