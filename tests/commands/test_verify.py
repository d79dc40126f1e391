"""`verify` finds any change to a result's inputs and outputs, and repeats its runs."""

import json
import random
import re
import shutil
from pathlib import Path

import gdmkit
import polars as pl
import pytest

from tests.support.files import here, run, summary_of  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")


def flipped(path, at):
    content = bytearray(path.read_bytes())
    content[at % len(content)] ^= 1
    return bytes(content)


def test_one_changed_byte_in_any_file_is_found():
    Path("a.toml").write_text("model = 'dina'\n")
    fit = gdmkit.fit("r.csv", "q.csv", spec="a.toml", out="o")
    gdmkit.diagnose("o", "r.csv", irt=False, out="o")
    assert run("verify", "o").exit_code == 0
    rng = random.Random(1)
    for path in [*map(Path, ("r.csv", "q.csv", "a.toml")), *Path("o").iterdir()]:
        original = path.read_bytes()
        for at in (0, -1, *rng.sample(range(10**6), 200 if path.name == ".gdmkit.json" else 2)):
            path.write_bytes(flipped(path, at))
            differences = gdmkit.verify("o").differences
            assert {Path(difference.file).name for difference in differences} == {path.name}
            path.write_bytes(original)
    Path("o/items.csv").unlink()
    refused = run("verify", "o")
    assert refused.exit_code == 4 and "items.csv cannot be read" in refused.stdout
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", fit.summary.made)


def test_the_hash_is_of_the_input_as_it_was_read():
    fit = gdmkit.fit("r.csv", "q.csv")
    Path("r.csv").write_bytes(flipped(Path("r.csv"), -2))
    fit.write("o")
    assert [Path(difference.file).name for difference in gdmkit.verify("o").differences] == ["r.csv"]


def test_every_command_repeats_from_another_folder(monkeypatch, tmp_path):
    gdmkit.fit("r.csv", "q.csv", model="dina", threads=1, seed=3, out="o")
    gdmkit.fit(spec="o/spec.toml")
    gdmkit.diagnose("o", "r.csv", alpha=0.1, out="o")
    gdmkit.survey("o", "r.csv", plausible_values=2, out="o")
    gdmkit.score("o", "r.csv", cutoff=0.7).write("s", format="parquet")
    gdmkit.plan("o", cutoff=0.7, out="p")
    gdmkit.cross_validate("r.csv", "q.csv", model="dina", folds=2, out="p")
    folders = [shutil.copytree("s", tmp_path / "elsewhere/moved"), Path("o").resolve(), Path("p").resolve()]
    monkeypatch.chdir(tmp_path / "elsewhere")
    for folder in folders:
        checked = gdmkit.verify(folder, rerun=True)
        assert checked.ok and all(line.endswith("; repeated") for line in checked.checked), checked


def test_a_rerun_finds_a_result_that_no_longer_repeats(monkeypatch):
    gdmkit.fit("r.csv", "q.csv", model="dina", out="o")
    usual = gdmkit.fit
    monkeypatch.setattr(gdmkit, "fit", lambda **options: usual(**options, prior=1), raising=False)
    assert gdmkit.verify("o").ok
    assert {"items.csv", "model.json"} <= {d.file for d in gdmkit.verify("o", rerun=True).differences}


def test_what_cannot_be_checked_is_refused():
    gdmkit.fit(pl.read_csv("r.csv"), "q.csv", model="dina", out="o")
    assert gdmkit.verify("o").ok
    with pytest.raises(gdmkit.InputError, match="an input was in no file"):
        gdmkit.verify("o", rerun=True)
    record = Path("o/.gdmkit.json")
    record.write_text(json.dumps({"files": json.loads(record.read_text())["files"]}))
    with pytest.raises(gdmkit.InputError, match=r"0\.1\.0"):
        gdmkit.verify("o")
    record.unlink()
    assert run("verify", "o").exit_code == run("verify", "lost").exit_code == 2
