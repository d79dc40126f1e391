"""Input past a limit, or past the memory, is refused before anything large is allocated."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest
from gdmkit.base import memory

from tests.support.files import here, says  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")


def write(name, header, rows):
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in (header, *rows)))


def millions(name, header, line, count):
    Path(name).write_bytes(gzip.compress(header) + gzip.compress(line * 10**6) * count + gzip.compress(line))


@pytest.mark.usefixtures("here")
def test_each_limit_is_refused_under_two_gigabytes():
    from tests.support.forking import forked

    items = [f"I{j}" for j in range(20_001)]
    write("items.csv", items, [[0] * len(items), [1] * len(items)])
    write("categories.csv", ["A", "B"], [(score, 0) for score in range(65)])
    write("groups.csv", ["g", "A", "B"], [(n, n % 2, 0) for n in range(2_001)])
    write("wide.csv", ["g", *items[:21]], [(n // 10, *[n % 2] * 21) for n in range(2_000)])
    for count in (20, 21):
        rows = np.eye(count, dtype=int)
        write(f"q{count}.csv", ["item", *range(2, 2 + count)], [(items[j], *rows[j]) for j in range(count)])
    write("dense.csv", ["item", *range(2, 18)], [(item, *[1] * 16) for item in items[:21]])
    millions("examinees.gz", b"A\n", b"0\n", 100)
    millions("tall.gz", b"A\n", b"0\n", 30)
    millions("long.gz", b"id,item,response\n", b",,\n", 45)
    refusals = {
        "wide.csv --q q21.csv": ["2,097,152 profiles", "limit is 1,048,576", "20 skills"],
        "r.csv --q q.csv --levels=-4:4:2000": ["4,000,000 profiles", "1,024 levels"],
        "items.csv --model 2pl": ["20,001 items", "limit is 20,000"],
        "categories.csv --model gpcm": ["row 66", "limit is 64 categories"],
        "groups.csv --model 2pl --group g": ["more groups than the limit, 2,000"],
        "examinees.gz --model 2pl": ["more than 100,000,000 examinees", "--scheduler"],
        "tall.gz --model 2pl": ["30,000,001 rows", "GB is free", "What would fit"],
        "long.gz --model 2pl --long": ["45,000,001 rows", "GB is free", "What would fit"],
        "wide.csv --q q20.csv --group g": ["GB is free", "the groups' profiles", "What would fit"],
        "wide.csv --q dense.csv --model gdina": ["GB is free", "the items' designs", "main effects"],
        "r.csv --q q.csv --levels=-4:4:1000": ["GB is free", "fewer levels"],
    }
    cap = {"RLIMIT_AS": 2 * 1024**3}
    jobs = [{"arguments": f"fit {arguments} --threads 2 --out o", "limits": cap} for arguments in refusals]
    *outcomes, small = forked(
        *jobs, {"arguments": "fit r.csv --q q.csv --threads 2 --out small", "limits": cap}
    )
    for (status, errors), words in zip(outcomes, refusals.values(), strict=True):
        assert status == 2, errors
        says(errors, *words)
    assert small[0] == 0 and not Path("o").exists()


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/", {"memory.max": 9e8}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 9e8, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/docker/1a2b", {"memory/memory.limit_in_bytes": 9e8}),
    ],
)
def test_the_limit_of_a_container_or_batch_job_counts(tmp_path, monkeypatch, line, files):
    for name, content in {"../../../proc/self/cgroup": line, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.available() < 9e8
