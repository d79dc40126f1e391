"""A plain sink and short ways to read and run, shared by the tests of input and output."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from gdmkit.base.errors import InputError
from gdmkit.base.findings import notes_of, warnings_of
from gdmkit.cli import app
from gdmkit.data.responses import ResponseRows, read_responses
from gdmkit.design.coding import Coding
from gdmkit.io.qmatrix import read_q
from typer.testing import CliRunner

NA = 255


class ArraySink:
    def __init__(self):
        self.blocks = []

    def append_dense(self, scores):
        assert scores.dtype == np.uint8
        assert scores.flags.c_contiguous or scores.flags.f_contiguous
        self.blocks.append(scores.copy())

    def append_sparse(self, offsets, items, scores):
        assert (offsets.dtype, items.dtype, scores.dtype) == (np.uint64, np.uint32, np.uint8)
        rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets).astype(int))
        assert (np.diff(items.astype(int))[np.diff(rows) == 0] > 0).all()
        block = np.full((len(offsets) - 1, int(items.max(initial=0)) + 1), NA, dtype=np.uint8)
        block[rows, items] = scores
        self.blocks.append(block)

    def matrix(self, width=0):
        width = max([width, *(block.shape[1] for block in self.blocks)])
        padded = [np.pad(b, ((0, 0), (0, width - b.shape[1])), constant_values=NA) for b in self.blocks]
        return np.vstack([np.empty((0, width), np.uint8), *padded])

    def counts(self):
        return np.array([np.bincount(item, minlength=64)[:64] for item in self.matrix().T]).reshape(-1, 64)

    def answered(self):
        return (self.matrix() != NA).sum(axis=1).astype(np.uint32)


INTERVAL = ["lower", "upper", "se"]
"""The columns in which `score`'s indices differ from `fit`'s, since it takes the parameters as known."""


@dataclass
class Read:
    responses: ResponseRows
    matrix: np.ndarray

    def __getattr__(self, name):
        return getattr(self.responses, name)

    @property
    def warnings(self):
        return warnings_of(self.findings)

    @property
    def notes(self):
        return notes_of(self.findings)

    @property
    def scores(self):
        return self.matrix.tolist()


def read(*sources, q=None, items=None, known=None, carry=(), part=None, **coding):
    sink = ArraySink()
    q = None if q is None else read_q(q)
    found = read_responses(
        sources, Coding(**coding), sink, q=q, items=items, known=known, carry=carry, part=part
    )
    return Read(found, sink.matrix(len(found.items)))


def refusal(*sources, **options):
    with pytest.raises(InputError) as caught:
        read(*sources, **options)
    return str(caught.value)


def says(messages, *words):
    """Assert that one message holds all the words."""
    messages = [messages] if isinstance(messages, str) else messages
    assert any(all(word in message for word in words) for message in messages), messages


@pytest.fixture
def save(tmp_path):
    def write(content, name="responses.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def run(*arguments):
    """The command line, in this process. Any exception but an exit is raised."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def contents(folder):
    """A result's files, without the record of its run."""
    records = ("summary.json", "spec.toml")
    paths = (path for path in Path(folder).iterdir() if path.name[0] != "." and path.name not in records)
    return {path.name: path.read_bytes() for path in paths}


def summary_of(folder):
    def refuse(constant):
        raise AssertionError(f"summary.json holds {constant}")

    return json.loads(Path(folder, "summary.json").read_text("utf-8"), parse_constant=refuse)


def small_test(examinees=300, seed=1):
    """Responses to eight items on two skills, and their Q-matrix."""
    random = np.random.default_rng(seed)
    q = np.array([[1, 0], [0, 1]] * 3 + [[1, 1]] * 2)
    logits = 1.3 * random.choice([-1, 1], (examinees, 2)) @ q.T + np.linspace(-0.6, 0.6, 8)
    scores = (random.logistic(size=logits.shape) < logits).astype(int)
    items = [f"E{j + 1}" for j in range(8)]
    responses = pl.DataFrame(
        {"id": [f"p{n}" for n in range(examinees)]} | dict(zip(items, scores.T, strict=True))
    )
    return responses, pl.DataFrame({"item": items, "A": q[:, 0], "B": q[:, 1]})


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder that holds the small test as r.csv and q.csv. Gives the responses."""
    responses, q = small_test()
    monkeypatch.chdir(tmp_path)
    responses.write_csv("r.csv")
    q.write_csv("q.csv")
    return responses
