"""A text file, perhaps compressed, as pieces that end at line ends."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import numpy as np

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.io.sources import first_bytes, reading

_ENCODINGS = {"utf_16": "UTF-16", "utf_8": "UTF-8", "cp1252": "Windows-1252"}
_R_DATA = (b"RDX2\n", b"RDX3\n", b"X\n\0\0\0")
_BLOCK = 1 << 20
PIECE = 2 << 20


class TextFile:
    """A file of text. Opening it takes one quick pass, for the encoding and the number of lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._compressed = first_bytes(path).startswith(b"\x1f\x8b")
        self.lines = 0
        telling, last = b"", b"\n"
        with self._reading(), self._bytes() as file:
            # Only bytes beyond ASCII tell encodings apart, and the first may come late.
            while self.lines <= limits.EXAMINEES + _BLOCK and (block := file.read(_BLOCK)):
                if not telling and not block.isascii():
                    block += b"" if b"\0" in block else file.readline(_BLOCK)
                    telling = block
                if not self.lines and block.startswith(_R_DATA):
                    raise InputError(f"{path} is a data file of R. In R, save the table with write.csv.")
                self.lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                last = block
        self.ends_inside_a_line = not last.endswith((b"\n", b"\n\0", b"\x1a"))
        if self.ends_inside_a_line:
            self.lines += 1
        self._encoding = self._encoding_of(telling) if telling else "utf_8"
        self.description = _ENCODINGS[self._encoding] + (", gzip" if self._compressed else "")

    def _encoding_of(self, sample: bytes) -> str:
        from charset_normalizer import from_bytes

        matches = from_bytes(sample, cp_isolation=list(_ENCODINGS), threshold=99, preemptive_behaviour=False)
        possible = {encoding for match in matches for encoding in match.could_be_from_charset}
        for encoding in _ENCODINGS:
            if encoding in possible:
                return encoding
        raise self._not_text()

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.path} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet, Excel, SPSS, Stata "
            "or SAS file. Save it as CSV in UTF-8."
        )

    def _reading(self) -> AbstractContextManager[None]:
        return reading(str(self.path), "gzip text" if self._compressed else "text", EOFError, zlib.error)

    def _bytes(self) -> BinaryIO:
        return cast(BinaryIO, gzip.open(self.path)) if self._compressed else self.path.open("rb")

    def _text(self) -> TextIO:
        return io.TextIOWrapper(self._bytes(), "utf_8_sig" if self._encoding == "utf_8" else self._encoding)

    def _line(self, file: TextIO) -> str:
        line = file.readline(limits.LINE_LENGTH)
        if len(line) == limits.LINE_LENGTH:
            raise InputError(
                f"{self.path} has a line of over {limits.LINE_LENGTH:,} characters: it is no table."
            )
        return line

    def head(self, lines: int) -> list[str]:
        """The first lines, with their ends."""
        with self._reading(), self._text() as file:
            head = [line for _ in range(lines) if (line := self._line(file))]
        if rows := [row for row, line in enumerate(head, 1) if "\0" in line]:
            if rows[0] == 1:
                raise self._not_text()
            raise InputError(f"{self.path}, row {rows[0]}: a NUL character is no text. Remove it.")
        return head

    def pieces(self, skip: int = 0, size: int = 0, quoted: bool = False) -> Iterator[str]:
        """Pieces of whole lines, after the first `skip` lines. If `quoted`, a quotation is not cut either."""
        with self._reading(), self._text() as file:
            for _ in range(skip):
                self._line(file)
            while piece := file.read(max(size, PIECE)):
                piece += self._line(file)
                if quoted and '"' in piece and piece.count('"') % 2:
                    piece += self._rest_of_cell(file)
                if not piece.endswith("\n"):
                    piece = piece.removesuffix("\x1a") + "\n"  # DOS marks the end of a file so.
                yield piece

    def _rest_of_cell(self, file: TextIO) -> str:
        lines = [self._line(file)]
        while lines[-1] and lines[-1].count('"') % 2 == 0 and len(lines) < 1000:
            lines.append(self._line(file))
        return "".join(lines)
