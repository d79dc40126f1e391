"""A real scheduler and worker processes on loopback give the result of one machine."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import gdmkit
import polars as pl
import psutil
import pytest
from distributed import Client
from gdmkit.data import dispatch
from gdmkit.data.cluster import cluster_parts
from gdmkit.design.coding import Coding
from polars.testing import assert_frame_equal

from tests.design import test_item_models as item_models
from tests.support import covariates, two_years
from tests.support.files import small_test
from tests.support.progress import listening

# `dask scheduler` and `dask worker` without their HTTP servers' routes, and with every port on loopback.
SCHEDULER = """
import asyncio, distributed
async def main():
    options = dict(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0")
    async with distributed.Scheduler(**options) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""
WORKER = """
import asyncio, distributed, sys
async def main():
    options = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0", death_timeout=60)
    async with distributed.Worker(sys.argv[1], nthreads=1, memory_limit=0, **options) as worker:
        print(worker.address, flush=True)
        await worker.finished()
asyncio.run(main())
"""
QUIET = {
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "OPENBLAS_NUM_THREADS": "1",
}


class Processes:
    """A scheduler and its workers, each a process that this test started."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self.workers = stack, folder, []
        self.scheduler, self.address = self._start(SCHEDULER)

    def _start(self, program, *arguments):
        environment = os.environ | QUIET | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        process = subprocess.Popen(
            [sys.executable, "-c", program, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            cwd=self._folder,
            env=environment,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process, process.stdout.readline().strip()

    def with_workers(self, count):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self._start(WORKER, self.address)[0])
        return self


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with ExitStack() as stack:
        yield Processes(stack, tmp_path_factory.mktemp("dask"))


@pytest.fixture
def cluster(processes):
    return processes.with_workers(2)


@pytest.fixture
def client(cluster):
    with Client(cluster.address, set_as_default=False) as connected:
        yield connected


@pytest.fixture(scope="module")
def parts(simulated, tmp_path_factory):
    """Groups and weights, as a folder of four parts of which one is empty and one has one group."""
    responses, q = simulated("language")
    row = pl.int_range(pl.len())
    table = pl.read_csv(responses).with_columns(
        school=pl.when((row % 3 > 0) & (row > 500)).then(pl.lit("south")).otherwise(pl.lit("north")),
        weight=1 + row % 5 / 2,
    )
    folder = tmp_path_factory.mktemp("parts")
    for number, (first, rows) in enumerate([(0, 400), (400, 0), (400, 1000), (1400, None)]):
        table.slice(first, rows).drop("id").write_parquet(folder / f"part-{number}.parquet")
    return {"responses": folder, "q": q, "group": "school", "weight": "weight"}


@pytest.fixture(scope="module")
def alone(parts):
    return gdmkit.fit(**parts)


def assert_same(result, expected):
    assert result.summary.log_likelihood == pytest.approx(expected.summary.log_likelihood, rel=1e-10)
    for table in ("examinees", "indices", "items", "skills"):
        if hasattr(expected, table):
            assert_frame_equal(getattr(result, table), getattr(expected, table), rel_tol=1e-7, abs_tol=1e-9)


def at_iteration(number, action):
    return listening(lambda message: message.startswith(f"iteration {number},") and action())


def test_the_cluster_listens_on_loopback_only(cluster):
    for process in (cluster.scheduler, *cluster.workers):
        sockets = psutil.Process(process.pid).net_connections()
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_fit_and_score_match_one_machine(cluster, client, parts, alone, tmp_path):
    fit = gdmkit.fit(**parts, scheduler=client, out=tmp_path / "fit", format="parquet", posteriors=True)
    assert_same(fit, alone)
    assert_frame_equal(pl.read_parquet(tmp_path / "fit/posteriors"), fit.posteriors)
    assert fit.posteriors["probability"].sum() == pytest.approx(len(alone.examinees), rel=1e-5)
    assert fit.summary.warnings == alone.summary.warnings
    assert [path.name for path in sorted((tmp_path / "fit/examinees").iterdir())] == [
        f"part-0000{n}.parquet" for n in range(4)
    ]
    scores = alone.model.score(parts["responses"], scheduler=cluster.address, out=tmp_path / "scores")
    assert_same(scores, alone.model.score(parts["responses"]))
    assert client.status == "running"
    assert not any(client.has_what().values())


def test_units_that_span_shards_have_the_figures_of_one_machine(client, parts, tmp_path):
    row = pl.int_range(pl.len())
    for path in parts["responses"].iterdir():
        pl.read_parquet(path).with_columns(room=row % 30, zone=row % 7).write_parquet(tmp_path / path.name)
    model = gdmkit.fit(**parts, starts=1, se=False, cui=False).model
    options = {"by": ["school", "room"], "psu": "zone", "cui": False}
    here, there = (model.score(tmp_path, **options, scheduler=scheduler) for scheduler in (None, client))
    assert_frame_equal(there.breakdown, here.breakdown, abs_tol=1e-6)
    assert there.examinees["room"].equals(here.examinees["room"])


def test_anchors_and_options_are_those_of_one_machine(cluster, tmp_path):
    old = gdmkit.fit(two_years.sitting(800, two_years.OLD), model="2pl")
    responses = two_years.sitting(1200, range(10, 22), 0.5, seed=2, shifts={10: 1.5})
    for number in range(3):
        responses.slice(400 * number, 400).write_csv(tmp_path / f"part-{number}.csv")
    key = pl.DataFrame({"item": responses.columns, "key": 1})
    fit, expected = (gdmkit.fit(tmp_path, anchor=old, key=key, scheduler=s) for s in (cluster.address, None))
    assert fit.anchors.filter(reason="drifted")["item"].to_list() == ["i10"]
    for table in ("anchors", "structure", "distractors"):
        assert_frame_equal(getattr(fit, table), getattr(expected, table), rel_tol=1e-6)


def test_a_latent_regression_is_that_of_one_machine(client, tmp_path):
    table, q = covariates.traits(5, 900)
    # Only the last shard shows that `kind` is a factor, and only the first has blanks.
    kind = pl.when(pl.col("id") > 850).then(pl.lit("new")).otherwise((pl.col("id") % 2).cast(pl.String))
    table = table.with_columns(kind=kind, ses=pl.when(pl.col("id") > 30).then("ses"))
    for number in range(3):
        table.slice(300 * number, 300).write_csv(tmp_path / f"part-{number}.csv")
    options = {"model": "2pl", "covariate": "ses,girl,kind", "group": "region", "psu": "school"}
    options |= {"scoring_prior": "covariates"}
    fit, expected = (gdmkit.fit(tmp_path, q, **options, scheduler=s) for s in (client, None))
    assert {"kind=1", "kind=new", "ses=(missing)"} <= set(fit.regression["term"])
    for name in ("regression", "structure", "examinees"):
        assert_frame_equal(getattr(fit, name), getattr(expected, name), abs_tol=1e-5)
    assert_frame_equal(fit.model.score(tmp_path, scheduler=client).examinees, fit.examinees, abs_tol=1e-9)


def test_a_selection_is_that_of_one_machine(client, parts):
    options = parts | {"choose": "hierarchy", "starts": 1}
    proposal = gdmkit.select(**options, scheduler=client)
    assert_frame_equal(proposal.decisions, gdmkit.select(**options).decisions, abs_tol=1e-4)
    assert proposal.selection.held_out.examinees == pytest.approx(proposal.selection.examinees / 5, abs=3)


def test_the_rules_of_input_hold_across_shards(cluster, tmp_path):
    responses, q = small_test(600)
    row = pl.int_range(pl.len())
    timed = responses.rename({"id": "student_id"}).with_columns(
        pl.when(row % 5 > 0).then(pl.col("E2", "E3", "E4")), school=row // 200, w=1
    )

    def folder(name, frame, header=True):
        for (school,), part in frame.group_by("school"):
            (place := tmp_path / name / f"school={school}").mkdir(parents=True)
            part.drop("school").write_csv(place / "r.csv", include_header=header)
        return tmp_path / name

    options = {"q": q, "model": "dina", "se": False, "cui": False, "starts": 1, "group": "school"}
    timing = {"trailing_not_reached": True, "section": ["E1:E4", "E5:E8"]}
    for source, more in (
        (folder("named", timed), timing),
        (folder("bare", timed, header=False), {"header": False, "items": "V2:V9"}),
    ):
        fit = gdmkit.fit(source, scheduler=cluster.address, **options, **more)
        assert_same(fit, gdmkit.fit(source, **options, **more))
        assert fit.examinees["id"].equals(responses["id"])
        assert_frame_equal(
            fit.model.score(source, scheduler=cluster.address, cui=False).examinees, fit.examinees
        )
    heavy = folder("heavy", timed.with_columns(w=pl.when(row == 300).then(250).otherwise(1)))
    copy = tmp_path / "named/school=0/r (1).csv"
    copy.write_bytes(copy.with_name("r.csv").read_bytes())
    for source, more, words in (
        (heavy, {"weight": "w"}, "row 102: the weight 250"),
        (heavy, {"trailing_not_reached": True}, "--section"),
        (tmp_path / "named", {}, "is a copy of"),
    ):
        with pytest.raises(gdmkit.InputError, match=words):
            gdmkit.fit(source, scheduler=cluster.address, **options, **more)


def test_a_single_file_gives_the_result_of_one_machine(cluster, simulated, tmp_path):
    # The sums of one shard reach the engine as Dask delivered them, without being added to others.
    responses, q = simulated("booklets")
    pl.read_csv(responses).write_parquet(tmp_path / "responses.parquet")
    options = {"q": q, "items": pl.read_csv(q)["item"].to_list(), "se": False, "cui": False, "starts": 1}
    fit = gdmkit.fit(
        tmp_path / "responses.parquet", **options, scheduler=cluster.address, out=tmp_path / "fit"
    )
    expected = gdmkit.fit(tmp_path / "responses.parquet", **options)
    assert fit.summary.log_likelihood == pytest.approx(expected.summary.log_likelihood, rel=1e-10)


def test_a_mixed_form_is_fitted_as_on_one_machine(client, tmp_path):
    frame = item_models.responses()
    for number, part in enumerate(frame.iter_slices(800)):
        part.write_parquet(tmp_path / f"part-{number}.parquet")
    options = {"items": item_models.ITEMS, "model": "3pl", "polytomous": "grm", "group": "g", "weight": "w"}
    assert_same(gdmkit.fit(tmp_path, **options, scheduler=client), gdmkit.fit(tmp_path, **options))


def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, parts, alone, tmp_path, caplog):
    with at_iteration(4, cluster.workers[0].kill):
        fit = gdmkit.fit(**parts, scheduler=cluster.address, out=tmp_path)
    assert cluster.workers[0].wait()
    assert "is gone. Others take its" in caplog.text
    assert_same(fit, alone)


def test_examinees_come_back_when_nothing_is_written(client, parts, alone):
    assert_same(gdmkit.fit(**parts, scheduler=client), alone)


SMALL, Q = small_test()
FIRST, SECOND = SMALL[:150], SMALL[150:]
REVERSED = SECOND.select(reversed(SECOND.columns))
RECONCILED = {
    "order for an unnamed Q": (FIRST, REVERSED, {"q": Q[:, 1:]}),
    "order of a range": (FIRST, REVERSED, {"q": Q, "items": "E2:E7"}),
    "booklets for an unnamed Q": (FIRST.drop("E8"), SECOND.drop("E1"), {"q": Q[:, 1:]}),
    "spelling": (FIRST, REVERSED.rename(str.swapcase), {"model": "rasch"}),
    "a score that does not count": (
        FIRST.with_columns(n=1),
        SECOND.with_columns(n=pl.int_range(150) % 2, E1=pl.Series([5, *SECOND["E1"][1:]])),
        {"q": Q, "frequency": "n"},
    ),
}


@pytest.mark.parametrize("kind", RECONCILED)
def test_files_that_differ_are_reconciled_as_on_one_machine(client, kind, tmp_path):
    *files, options = RECONCILED[kind]
    options = options | {"se": False, "cui": False, "tolerance": 0.01}
    options = {"starts": 1} | options
    assert_same(gdmkit.fit(files, scheduler=client, out=tmp_path, **options), gdmkit.fit(files, **options))


def saved(tables, folder):
    paths = [folder / f"night-{number}.parquet" for number in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.write_parquet(path)
    return paths


def test_rows_are_set_aside_as_on_one_machine(client, tmp_path):
    model = gdmkit.fit(SMALL, Q, starts=1, se=False, cui=False).model
    files = [part.drop("id").cast(pl.String) for part in (FIRST, SECOND)]
    files[0][3, "E2"] = files[1][7, "E5"] = "x"
    files[1][9, "E1"] = None
    files = saved(files, tmp_path)
    options = {"max_rejected": 2, "min_responses": 8, "cui": False}
    scores, expected = (
        model.score(files, scheduler=client, out=tmp_path / "o", **options),
        model.score(files, **options),
    )
    assert_same(scores, expected)
    assert_frame_equal(scores.rejected, expected.rejected)
    assert (
        scores.rejected["id"].to_list() == ["4", "158"]
        and scores.summary.findings == expected.summary.findings
    )
    with pytest.raises(gdmkit.InputError, match="--max-rejected 1"):
        model.score(files, scheduler=client, max_rejected=1)
    with pytest.raises(gdmkit.GateError):
        model.score(files, scheduler=client, fail_on="look", out=tmp_path / "o", **options)


def test_one_wrong_file_is_refused_as_on_one_machine(client, parts, alone, tmp_path):
    files = [pl.read_parquet(parts["responses"] / f"part-{number}.parquet") for number in (2, 0)]
    files = saved([files[0], files[1].with_columns(E1=0, E2=0)], tmp_path)
    messages = []
    for scheduler in (None, client):
        with pytest.raises(gdmkit.InputError, match="Out of line") as caught:
            alone.model.score(files, scheduler=scheduler)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and "night-1" in messages[0] and "night-0" not in messages[0]


REFUSED = {
    "no column 'id'": (FIRST, SECOND.drop("id"), {}),
    "no column 'w'": (FIRST.with_columns(w=1), SECOND, {"weight": "w"}),
    "names the item 'E8'": (FIRST.drop("E8"), SECOND.drop("E8"), {}),
    "no item needs the skill 'B'": (FIRST, SECOND, {"items": "E1,E3,E5"}),
    "No item has a 0": (FIRST.drop("id") + 1, SECOND.drop("id") + 1, {}),
    "no rows": (FIRST[:0], SECOND[:0], {}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_files_are_refused_as_on_one_machine(client, words):
    *files, options = REFUSED[words]
    for scheduler in (None, client):
        with pytest.raises(gdmkit.InputError, match=words):
            gdmkit.fit(files, Q, scheduler=scheduler, **options)


def test_scoring_refuses_a_weight_that_only_some_files_have(client, parts, alone):
    table = pl.read_parquet(parts["responses"] / "part-0.parquet")
    with pytest.raises(gdmkit.InputError, match="no column 'weight'"):
        alone.model.score([table, table.drop("weight")], scheduler=client)


def test_shards_are_made_once_spread_and_freed(client, parts):
    def kept(dask_worker):
        stores = [value for value in dask_worker.data.values() if hasattr(value, "values")]
        return sum(len(store.values) for store in stores)

    with cluster_parts([parts["responses"]], Coding(), client) as shards:
        made = shards.map(lambda part: (os.getpid(), os.urandom(8)))
        first = made.gather(tuple)
        assert len({pid for pid, _ in first}) == 2
        assert made.gather(tuple) == first
        assert sum(client.run(kept).values()) == 8
        del made
        assert shards.gather(lambda part: part.number) == [0, 1, 2, 3]
        assert sum(client.run(kept).values()) == 4


def test_a_file_that_changed_is_not_read_again(client, tmp_path):
    (tmp_path / "a.csv").write_text("A,B\n0,1\n")
    with cluster_parts([tmp_path / "a.csv"], Coding(), client) as shards:
        pass
    assert shards.gather(lambda part: part.whole) == [True]
    (tmp_path / "a.csv").write_text("A,B\n0,1\n1,1\n")
    with pytest.raises(gdmkit.GdmkitError, match="has changed"):
        shards.gather(lambda part: part.whole)


def test_an_examinee_may_be_spread_over_long_files(client, alone, simulated, tmp_path, monkeypatch, caplog):
    wide = pl.read_csv(simulated("language")[0]).head(200)
    long = wide.unpivot(index="id", variable_name="item", value_name="response")
    monkeypatch.chdir(tmp_path)
    long.head(3000).write_csv("a.csv")
    long.slice(3000).write_csv("b.csv")
    options = {"group": "", "weight": "", "cui": False}
    scores = alone.model.score(["a.csv", "b.csv"], long=True, scheduler=client, out="out", **options)
    assert_same(scores, alone.model.score(wide, **options))
    assert "1 worker with nothing to do" in caplog.text


def test_each_file_keeps_its_layout(client, alone, simulated, tmp_path):
    wide = pl.read_csv(simulated("language")[0]).head(200).drop("id")
    lines = wide.select(pl.concat_str(pl.all())).to_series().to_list()
    files, layouts = [tmp_path / "a.txt", tmp_path / "b.txt"], []
    for file, indent, some in zip(files, (0, 3), (lines[:80], lines[80:]), strict=True):
        file.write_text("".join(f"{'7' * indent}{line}\n" for line in some))
        layouts.append(pl.DataFrame({"name": ["E1:E28"], "start": [indent + 1], "width": [28]}))
    options = {"group": "", "weight": "", "cui": False}
    scores = alone.model.score(files, layout=layouts, scheduler=client, out=tmp_path / "out", **options)
    assert_same(scores, alone.model.score(wide, **options))


def test_bad_input_on_a_worker_is_refused_as_at_home(client, parts, tmp_path):
    good = parts["responses"] / "part-0.parquet"
    pl.read_parquet(good).with_columns(E3=pl.lit("x")).write_csv(tmp_path / "bad.csv")
    with pytest.raises(gdmkit.InputError, match=r"bad\.csv, row 2, column 'E3'"):
        gdmkit.fit([good, tmp_path / "bad.csv"], parts["q"], scheduler=client, out=tmp_path / "out")
    with pytest.raises(gdmkit.InputError, match="given twice"):
        gdmkit.fit([good, good], parts["q"], scheduler=client, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_unreachable_scheduler_is_a_clear_error(parts, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(gdmkit.InputError, match=f"Cannot reach a Dask scheduler at {address}"):
            gdmkit.fit(**parts, scheduler=address, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_scale_scores_and_unscored_items_match_one_machine(cluster, parts):
    options = {"responses": parts["responses"], "group": "school", "weight": "weight", "cui_draws": 500}
    calibration = options | {"model": "2pl", "unscored": "E27:E28", "starts": 1}
    fit = gdmkit.fit(**calibration, scheduler=cluster.address)
    assert_same(fit, gdmkit.fit(**calibration))
    model = gdmkit.scale(fit, mean=500, sd=100, performance="Pass=520", estimator="wle")
    scores = model.score(**options, scheduler=cluster.address)
    assert_same(scores, model.score(**options))
    assert set(scores.examinees["theta_performance"]) == {"Below Pass", "Pass"}


def test_a_scheduler_is_an_address_or_a_client(parts):
    with pytest.raises(gdmkit.InputError, match="or a Dask Client"):
        gdmkit.fit(**parts, scheduler=8786)


def test_a_psu_may_lie_in_several_shards(cluster, simulated, tmp_path):
    responses, q = simulated("language")
    row = pl.int_range(pl.len())
    table = pl.read_csv(responses).with_columns(school=row % 41, sex=row % 2)
    for number, part in enumerate(table.iter_slices(len(table) // 3 + 1)):
        part.write_parquet(tmp_path / f"part-{number}.parquet")
    options = {"q": q, "group": "sex", "psu": "school", "starts": 1, "cui": False}
    for more in ({}, {"bootstrap": 2}):
        fit = gdmkit.fit(tmp_path, scheduler=cluster.address, **options, **more)
        assert "over 41 PSUs" in fit.summary.standard_errors
        assert_same(fit, gdmkit.fit(tmp_path, **options, **more))


# This ends the cluster, so it comes last.
def test_a_lost_scheduler_is_a_clear_error(processes, parts, monkeypatch):
    monkeypatch.setattr(dispatch, "_CONNECT_SECONDS", 1)
    processes.with_workers(1)
    with at_iteration(2, processes.scheduler.kill), pytest.raises(gdmkit.GdmkitError, match="was lost"):
        gdmkit.fit(**parts, scheduler=processes.address)
