"""Output folders under faults, and result tables."""

import errno
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from gdmkit.base.errors import GdmkitError, InputError
from gdmkit.base.findings import warnings_of
from gdmkit.base.tables import EXAMINEES, ResultFile
from gdmkit.io import staging
from gdmkit.io.audit import Call, paths_among
from gdmkit.io.folder import read_checkpoint, replacing, replacing_file, reserved, write_checkpoint
from gdmkit.io.qmatrix import read_q
from gdmkit.io.result_tables import scan_result
from gdmkit.io.writing import write_table

from tests.support.files import read, says

OLD = {"summary.json": "old", "examinees.csv": "old", "model.json": "old"}
NEW = {"summary.json": "new", "examinees/part-0.csv": "new", "model.json": "new"}
USERS = {"notes.txt": "mine", "plots/a.svg": "mine"}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes and files")


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def commit(out, files, owner="fit", **options):
    with replacing(out, Call(owner, paths_among(options.get("inputs", ())))) as new:
        put(new, files)


def check_writable(out, inputs=(), owner="fit"):
    with reserved(out, Call(owner, paths_among(inputs))):
        pass


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def visible(out):
    paths = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in paths.items() if not name.startswith(".")}


@pytest.fixture
def out(tmp_path):
    commit(tmp_path / "out", OLD)
    put(tmp_path / "out", USERS)
    return tmp_path / "out"


def cannot_exchange(*_):
    raise OSError(errno.EINVAL, "not on this file system")


@pytest.mark.parametrize("exchange", [staging.exchange, cannot_exchange])
def test_a_result_replaces_its_own_files_and_the_stale_ones(out, monkeypatch, exchange):
    monkeypatch.setattr(staging, "exchange", exchange)
    identity = out.stat().st_ino
    commit(out, {"item_fit.csv": "d"}, "diagnose")
    commit(out, {"report.html": "r"}, "report")
    assert visible(out) == OLD | USERS | {"item_fit.csv": "d", "report.html": "r"}
    commit(out, {"item_fit.csv": "e"}, "diagnose")
    assert visible(out) == OLD | USERS | {"item_fit.csv": "e"}
    commit(out, NEW)
    assert visible(out) == NEW | USERS
    commit(out, OLD)
    assert names_in(out) == sorted([".gdmkit.json", *OLD, "notes.txt", "plots"])
    assert (names_in(out.parent), out.stat().st_ino) == (["out"], identity)


def test_the_current_directory_can_be_the_output(out, monkeypatch):
    monkeypatch.chdir(out)
    commit(".", NEW)
    assert visible(Path()) == NEW | USERS


def test_a_mount_point_or_a_closed_parent_is_written_from_inside(out, monkeypatch):
    rename = Path.rename

    def within(source, target):
        if target.parent == out.parent:
            raise OSError(errno.EXDEV, "another disk")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", within)
    commit(out, NEW)
    assert visible(out) == NEW | USERS
    assert not list(out.glob(".gdmkit-*"))


def test_inputs_and_other_peoples_files_are_never_overwritten(out, tmp_path):
    put(other := tmp_path / "other", {"items.csv": "mine"})
    with pytest.raises(InputError, match=r"items\.csv would be overwritten, and gdmkit did not write it"):
        check_writable(other)
    with pytest.raises(InputError, match=r"model\.json is an input"):
        check_writable(out, [out / "model.json"])
    with pytest.raises(InputError, match="result of `gdmkit fit`"):
        check_writable(out, owner="score")
    with pytest.raises(InputError, match=r"notes\.txt would be overwritten"):
        commit(out, NEW | {"notes.txt": "new"})
    assert visible(out) == OLD | USERS
    commit(out, NEW, inputs=[out / "examinees.csv", pl.DataFrame()])
    assert visible(out) == NEW | USERS | {"examinees.csv": "old"}


def test_a_damaged_record_deletes_nothing(out, tmp_path):
    put(tmp_path, {"outside.txt": "mine"})
    put(out, {".gdmkit.json": '{"files": {"fit": ["../outside.txt"]}}'})
    commit(out, {"skills.csv": "new"})
    assert (tmp_path / "outside.txt").exists() and visible(out) == OLD | USERS | {"skills.csv": "new"}


def test_checking_and_failing_leave_nothing_behind(tmp_path):
    check_writable(tmp_path / "a/b/out")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a/b/out", Call("fit")) as new:
        put(new, NEW)
        raise KeyboardInterrupt
    assert names_in(tmp_path) == []


def test_a_folder_that_cannot_be_written_is_refused_first(out, monkeypatch):
    with pytest.raises(InputError, match="is a file, not a folder"):
        check_writable(out / "notes.txt/below")

    def denied(*_, **__):  # Permission bits would not stop a test that runs as root.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "mkdir", denied)
    with pytest.raises(InputError, match=r"Permission denied.*--out"):
        check_writable(out)


KILLED = """
    import itertools, os, shutil, signal, sys
    from pathlib import Path
    from gdmkit.io import staging
    from gdmkit.io.audit import Call
    from gdmkit.io.folder import replacing

    def commit(out, files):
        with replacing(out, Call("fit")) as new:
            for name, content in files.items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_text(content)

    def cannot(*_):
        raise OSError

    for step in itertools.count():
        out = Path(sys.argv[1], str(step), "out")
        shutil.copytree(sys.argv[2], out)
        if not os.fork():
            if sys.argv[3] == "in place":
                staging.exchange = cannot
            calls = itertools.count()
            sys.addaudithook(lambda *_: next(calls) == step and os.kill(os.getpid(), signal.SIGKILL))
            commit(out, {new})
            os._exit(0)
        if os.wait()[1] != signal.SIGKILL:
            break
"""


@posix
@pytest.mark.parametrize("way", ["exchange", "in place"])
def test_a_kill_at_any_step_leaves_a_whole_result(out, tmp_path, way):
    script = textwrap.dedent(KILLED).format(new=NEW)
    subprocess.run([sys.executable, "-c", script, tmp_path / "kills", out, way], check=True)
    folders = list(tmp_path.glob("kills/*/out"))
    assert len(folders) > 20
    outcomes = []
    for folder in folders:
        left = visible(folder)
        if way == "exchange" or "summary.json" in left:
            assert left in (OLD | USERS, NEW | USERS)
        assert not {"old", "new"} <= set(left.values())
        check_writable(folder)
        outcomes.append(visible(folder))
        assert outcomes[-1] in (OLD | USERS, NEW | USERS)
        assert names_in(folder.parent) == ["out"] and not list(folder.glob(".gdmkit-*"))
    assert OLD | USERS in outcomes and NEW | USERS in outcomes


@pytest.mark.parametrize("call", ["mkdir", "link", "fsync", "replace"])
def test_a_full_disk_at_any_call_leaves_a_whole_result(out, monkeypatch, call):
    real = getattr(os, call)
    for allowed in range(12):
        calls = iter(range(allowed))

        def filling(*arguments, calls=calls, **options):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, filling)
            try:
                commit(out, NEW)
                assert visible(out) == NEW | USERS
            except GdmkitError as error:
                assert "the disk is full" in str(error)
        assert visible(out) in (OLD | USERS, NEW | USERS)
        commit(out, OLD)
        assert names_in(out.parent) == ["out"]


@posix
@pytest.mark.parametrize("name", ["examinees.csv", "examinees.parquet"])
def test_a_table_that_does_not_fit_is_a_clear_error(out, name):
    script = f"""
        import resource, polars as pl
        from gdmkit.base.errors import GdmkitError
        from gdmkit.io.audit import Call
        from gdmkit.io.folder import replacing
        from gdmkit.io.writing import write_table
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            with replacing({str(out)!r}, Call("fit")) as new:
                write_table([pl.select(pl.int_range(50_000).hash())] * 9, new / {name!r})
        except GdmkitError as error:
            print(error)
    """
    run = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, check=True
    )
    says(run.stdout, f"Cannot write {name}", "too large")
    assert visible(out) == OLD | USERS and names_in(out.parent) == ["out"]


def test_a_running_writer_keeps_another_out(out):
    with replacing(out, Call("report")) as new, ThreadPoolExecutor(1) as other:
        put(new, {"report.html": "r"})
        with pytest.raises(InputError, match="Another gdmkit run is writing this folder"):
            other.submit(commit, out, NEW).result()
        other.submit(commit, out.with_name("beside"), NEW).result()
    assert visible(out) == OLD | USERS | {"report.html": "r"}


def test_a_fit_removes_its_checkpoint(tmp_path):
    out = tmp_path / "out"
    assert read_checkpoint(out) is None
    write_checkpoint(out, b"first")
    write_checkpoint(out, b"second")
    commit(out, {"report.html": "r"}, "report")
    assert read_checkpoint(out) == b"second"
    commit(out, NEW)
    assert read_checkpoint(out) is None


def test_a_single_file_is_replaced_whole(tmp_path):
    path = tmp_path / "data/simulated.csv"
    with replacing_file(path) as new:
        new.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing_file(path) as new:
        new.write_text("ne")
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="is an input"), replacing_file(path, [path]):
        pass
    assert (path.read_text(), names_in(path.parent)) == ("old", ["simulated.csv"])


@pytest.mark.parametrize(
    "kind", [pl.String, pl.Categorical, pl.Enum(["=1+1", "@x", "+a", "-a", "-1", "007"])]
)
def test_text_that_a_spreadsheet_would_run(tmp_path, kind):
    cells = ["=1+1", "@x", "+a", "-a", "-1", "007", None]
    frame = pl.DataFrame({"id": pl.Series(cells, dtype=kind), "=skill": [-1.5] * 7})
    warnings = warnings_of(write_table(frame.iter_slices(3), tmp_path / "t.csv"))
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines == [
        "id,'=skill",
        *(f"{cell},-1.5" for cell in ["'=1+1", "'@x", "'+a", "'-a", "-1", "007", ""]),
    ]
    assert len(warnings) == 1 and "apostrophe" in warnings[0]
    assert write_table(frame, tmp_path / "t.parquet") == []
    declared = ResultFile("t.csv", (), {"id": str, "=skill": float})
    for name in ("t.csv", "t.parquet"):
        assert scan_result(declared, tmp_path / name).collect().to_dict(as_series=False) == frame.to_dict(
            as_series=False
        )


def test_written_files_are_inputs_with_their_original_names(tmp_path):
    write_table(pl.DataFrame({"item": ["=A", "B"], "@s": [1, 1]}), tmp_path / "q.csv")
    write_table(pl.DataFrame({"g": ["-x", "y"], "=A": [0, 1], "B": [1, 0]}), tmp_path / "r.csv")
    found = read(tmp_path / "r.csv", q=tmp_path / "q.csv", group="g")
    assert (found.items, found.groups.to_list()) == (["=A", "B"], ["-x", "y"])
    assert read_q(tmp_path / "q.csv").skills == ["@s"]


def test_a_result_in_parts(tmp_path):
    for part, percent in ((2, None), (10, 50.5)):
        frame = pl.DataFrame({"id": [f"00{part}"], "group": "1", "status": "ok", "3_mean": [percent]})
        write_table(frame, tmp_path / f"part-{part}.csv")
    assert scan_result(EXAMINEES, tmp_path).collect().rows() == [
        ("002", "1", "ok", None),
        ("0010", "1", "ok", 50.5),
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_error_among_the_batches_reaches_the_caller(tmp_path, name):
    def batches():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), tmp_path / name)
