"""The benchmarks still run, on a few examinees, and their workloads are what they claim to be."""

from importlib import import_module
from pathlib import Path

import gdmkit
import polars as pl
import pytest

BENCHES = Path(__file__).parents[2] / "benches"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCHES)
    return import_module


@pytest.mark.parametrize("name", sorted(path.stem for path in BENCHES.glob("*.py")))
def test_a_benchmark_finds_what_it_imports(bench, name):
    assert Path(bench(name).__file__).parent == BENCHES


def test_the_benchmarks_that_call_internal_functions_run(bench, tmp_path, capsys):
    folder = bench("workloads").workload(tmp_path, "paper", 300)
    assert min(bench("kernels").nanoseconds(folder, {})) > 0
    bench("reading").compare(folder / "responses.csv", {}, repeats=1)
    assert "commas: wall" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["paper", "toefl8", "dina6", "gdina6", "booklets"])
def test_a_workload_follows_the_model_that_is_fitted_to_it(bench, name, tmp_path):
    bench("generator").write(name, tmp_path, examinees=20_000 if name == "booklets" else 6000)
    options = bench("workloads").OPTIONS[name] | {"se": False, "cui": False, "starts": 1}
    fit = gdmkit.fit(tmp_path / "responses.parquet", tmp_path / "q.csv", **options)
    truth = pl.read_parquet(tmp_path / "truth.parquet").drop("id").to_numpy()
    hit_rate = (fit.examinees.select(pl.col("^.*_level$")).to_numpy() == truth).mean()
    indices = fit.indices.filter(group="all", method="wang", index="accuracy")
    accuracy = indices.filter(pl.col("target").str.starts_with("skill"))["estimate"].mean()
    assert hit_rate > 0.8
    assert accuracy == pytest.approx(hit_rate, abs=0.02)
