"""A plain sink and short ways to read, shared by the tests of input."""

from dataclasses import dataclass

import numpy as np
import pytest
from gdmkit.errors import InputError
from gdmkit.io import read_q
from gdmkit.io.coding import Coding
from gdmkit.responses import Responses, read_responses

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


@dataclass
class Read:
    responses: Responses
    matrix: np.ndarray

    def __getattr__(self, name):
        return getattr(self.responses, name)

    @property
    def scores(self):
        return self.matrix.tolist()


def read(*sources, q=None, items=None, known=None, carry=(), part=False, **coding):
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
