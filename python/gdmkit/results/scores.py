"""The results of scoring, and how they reach a folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from gdmkit.base import engine, tables
from gdmkit.base.engine import Floats
from gdmkit.base.errors import catching_panics
from gdmkit.base.findings import Finding
from gdmkit.base.forks import refuse_after_fork
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.shards import Local
from gdmkit.data.tallies import rejected_table
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing, reserved
from gdmkit.io.result_tables import scan_result, write_batches, write_tables
from gdmkit.measures.classification import batches, classify
from gdmkit.measures.posteriors import posterior_batches, write_posteriors
from gdmkit.options.commands import ClassifyingOptions
from gdmkit.results.summary import Summary
from gdmkit.results.text import scores_html, scores_text

Batches = Callable[[Sample, Floats], Iterator[pl.DataFrame]]

_BATCHES: dict[tables.ResultFile, Batches] = {tables.EXAMINEES: batches, tables.POSTERIORS: posterior_batches}


def reserved_for(call: Call, options: ClassifyingOptions) -> AbstractContextManager[None]:
    """Refuse before the work a folder that cannot take its result, and keep other runs out of it."""
    examinees = "examinees" if options.scheduler else f"examinees.{options.format}"
    also = [examinees]
    if options.posteriors:
        also.append(tables.POSTERIORS.stem if options.scheduler else tables.POSTERIORS.name)
    return reserved(options.out, call, also=also)


def staging(out: Path | None, call: Call) -> AbstractContextManager[Path | None]:
    """A folder whose files all go to `out` when the block ends well. None if nothing is to be written."""
    return nullcontext() if out is None else replacing(out, call)


def part_paths(file: tables.ResultFile, cohort: Cohort, folder: Path, suffix: str) -> list[Path]:
    """Where each shard writes its rows: one file, or from a cluster a folder of parts."""
    if isinstance(cohort.shards, Local):
        return [folder / f"{file.stem}.{suffix}"]
    (folder / file.stem).mkdir()
    return [folder / file.stem / f"part-{n:05}.{suffix}" for n in range(len(cohort.census.rows))]


def _table(sample: Sample, make: Batches, parameters: Floats) -> pl.DataFrame:
    return pl.concat(make(sample, parameters))


@dataclass(frozen=True)
class ExamineeTable:
    """What the examinee table and the posteriors are made from whenever they are wanted."""

    cohort: Cohort
    parameters: Floats
    options: ClassifyingOptions
    call: Call

    def __getstate__(self) -> dict[str, object]:
        """Without the options' frames and functions, or a connection to a cluster."""
        options = self.options
        kept = ClassifyingOptions(
            format=options.format, threads=options.threads, posteriors=options.posteriors
        )
        return vars(self) | {"options": kept}

    @property
    def _file(self) -> tables.ResultFile:
        return tables.EXAMINEES.with_texts(self.cohort.units.kept.values())

    def scan(self, file: tables.ResultFile = tables.EXAMINEES) -> pl.LazyFrame:
        refuse_after_fork()
        if not isinstance(self.cohort.shards, Local):
            if self.options.out is None or not (file is tables.EXAMINEES or self.options.posteriors):
                return pl.concat(self.cohort.shards.gather(_table, _BATCHES[file], self.parameters)).lazy()
            written = self._file if file is tables.EXAMINEES else file
            return scan_result(written, self.options.out / file.stem)
        sample: Sample = self.cohort.shards.value
        make = _BATCHES[file]

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            for batch in make(sample, self.parameters):
                batch = batch if rows is None else batch.head(rows)
                rows = None if rows is None else rows - len(batch)
                batch = batch if predicate is None else batch.filter(predicate)
                yield batch if columns is None else batch.select(columns)
                if rows == 0:
                    return

        return register_io_source(source, schema=lambda: next(make(sample, self.parameters)).schema)

    def collect(self, file: tables.ResultFile = tables.EXAMINEES) -> pl.DataFrame:
        refuse_after_fork()
        if not isinstance(self.cohort.shards, Local):
            return self.scan(file).collect()
        with engine.threads(self.options.threads):
            return _table(self.cohort.shards.value, _BATCHES[file], self.parameters)

    def write(self, folder: Path, suffix: str) -> list[Finding]:
        if self.options.posteriors:
            self._write_posteriors(folder / tables.POSTERIORS.name)
        if not isinstance(self.cohort.shards, Local):
            return write_batches(self._file, self.scan().collect_batches(), folder / f"examinees.{suffix}")
        with engine.threads(self.options.threads):
            return classify(self.cohort, self.parameters, [folder / f"examinees.{suffix}"])[1]

    def _write_posteriors(self, path: Path) -> None:
        if not isinstance(self.cohort.shards, Local):
            write_batches(tables.POSTERIORS, self.scan(tables.POSTERIORS).collect_batches(), path)
            return
        with engine.threads(self.options.threads):
            write_posteriors(self.cohort.shards.value, self.parameters, [path])


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """Classified examinees and the indices. The frames are the files' tables; `print` shows a summary."""

    summary: Summary
    indices: pl.DataFrame
    confusion: pl.DataFrame
    _examinees: ExamineeTable
    breakdown: pl.DataFrame | None
    """None without `by`."""

    @cached_property
    def examinees(self) -> pl.DataFrame:
        """A row for each input row. It is computed when first asked for."""
        return self._examinees.collect()

    @property
    def rejected(self) -> pl.DataFrame | None:
        """The rows that could not be read. None without `max_rejected`."""
        return rejected_table(self._examinees.cohort.census) if self._examinees.options.max_rejected else None

    def scan_examinees(self) -> pl.LazyFrame:
        """The examinee table, lazily: it is scored in batches, and need never be whole in memory."""
        return self._examinees.scan()

    @cached_property
    def posteriors(self) -> pl.DataFrame:
        """Each examinee's probability of each profile, down to 1e-6. It is computed when first asked for."""
        return self._examinees.collect(tables.POSTERIORS)

    def scan_posteriors(self) -> pl.LazyFrame:
        """The posteriors, lazily."""
        return self._examinees.scan(tables.POSTERIORS)

    def write(self, out: str | os.PathLike[str], format: str | None = None) -> None:
        """Put the result into a folder, all at once. `format` is `csv` or `parquet`, for the examinees."""
        given = self._examinees.options
        options = ClassifyingOptions(out=out, format=format or given.format, posteriors=given.posteriors)
        call = self._examinees.call
        if call.keywords is not None:
            call.keywords["format"] = options.format
        with catching_panics(), reserved_for(call, options), replacing(out, call) as folder:
            self.summary.settings["format"] = options.format
            self._write_rest(folder, self._examinees.write(folder, options.format))

    def _write_rest(self, folder: Path, findings: list[Finding]) -> None:
        """Everything but the examinee table, whose findings are given."""
        with self.summary.seconds.phase("write", "Writing the results"):
            findings = findings + write_tables(self, self._examinees.call.command, folder)
            self._write_model(folder)
        self.summary.add_findings(findings)
        self.summary.write(folder / tables.SUMMARY.name)

    def _write_model(self, folder: Path) -> None:
        pass

    def __repr__(self) -> str:
        refuse_after_fork()
        return scores_text(self.summary, self.indices, self.confusion)

    def _repr_html_(self) -> str:
        return scores_html(self.summary, self.indices, self.confusion)
