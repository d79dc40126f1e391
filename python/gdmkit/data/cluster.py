"""Response files as the shards of a Dask cluster. See docs/cluster.md."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from gdmkit.base.errors import GdmkitError, InputError
from gdmkit.base.problems import counted, listing
from gdmkit.data.shards import Part, Shards
from gdmkit.design.coding import Coding
from gdmkit.io.disk import writing
from gdmkit.io.response_tables import open_responses
from gdmkit.io.selection import Wanted
from gdmkit.io.shapes import has_rater_rows
from gdmkit.io.sources import Source, expand_sources, first_bytes, path_of

try:
    from gdmkit.data.dispatch import Cluster, ClusterShards, Origin
except ImportError:
    raise InputError("--scheduler needs Dask. Run: pip install 'gdmkit[cluster]'") from None

log = logging.getLogger("gdmkit")

Stamps = dict[Path, tuple[int, int] | None]
"""The size of each file and the time of its last change, or None if it is not there."""


@contextmanager
def cluster_parts(
    responses: Sequence[Source], coding: Coding, scheduler: object, out: Path | None = None
) -> Iterator[Shards[Part]]:
    """A part for each file, on the workers of an address or a `Client`. They must be able to write `out`."""
    parts = _parts(_sources(responses), coding)
    cluster = Cluster(scheduler, [_origin(part) for part in parts])
    with cluster.connected():
        if out is not None:
            _refuse_unshared(cluster, out)
        if idle := cluster.idle_workers():
            remedy = (
                "An examinee's rows in long files may lie anywhere, so the files are one shard."
                if coding.long
                else "A file is one shard: split the responses into more files."
            )
            log.warning("The cluster has %s with nothing to do. %s", counted(idle, "worker"), remedy)
        yield ClusterShards[Part](cluster)


def _sources(responses: Sequence[Source]) -> list[Source]:
    """The files by absolute path, because a worker has a working folder of its own."""
    sources: list[Source] = []
    seen: set[Path] = set()
    for source in expand_sources(responses):
        if path := path_of(source):
            first_bytes(path)
            if path.resolve() in seen:
                raise InputError(
                    f"{path} is given twice, which would count its examinees twice. Name it once."
                )
            seen.add(path.resolve())
        sources.append(path.absolute() if path else source)
    return sources


def _parts(sources: list[Source], coding: Coding) -> list[Part]:
    if coding.long or len(sources) <= 1 or _has_rater_rows(sources[0], coding):
        return [Part(0, sources, coding, whole=True)]
    layouts = coding.layouts
    if len(layouts) > 1 and len(layouts) != len(sources):
        raise InputError(
            f"There are {len(layouts)} layouts for {counted(len(sources), 'response file')}. "
            "Give --layout once for all the files, or once for each in the same order."
        )
    codings = [coding.model_copy(update={"layouts": [layout]}) for layout in layouts] or [coding]
    return [Part(n, [source], codings[n % len(codings)], whole=False) for n, source in enumerate(sources)]


def _has_rater_rows(source: Source, coding: Coding) -> bool:
    """As in long files, an examinee's rows may then lie anywhere."""
    if not coding.facets:
        return False
    first = coding.model_copy(update={"layouts": coding.layouts[:1]})
    return has_rater_rows(open_responses([source], first, Wanted(None, None, None, True, None))[0][0], coding)


def _stamps(part: Part) -> Stamps:
    paths = filter(None, map(path_of, part.sources))
    return {
        path: (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None for path in paths
    }


def _origin(part: Part) -> Origin:
    stamps = _stamps(part)

    def verify() -> None:
        if changed := [str(path) for path, stamp in _stamps(part).items() if stamp != stamps[path]]:
            raise GdmkitError(f"{listing(changed)} must be read again, but has changed. Start the run anew.")

    size = sum(stamp[0] for stamp in stamps.values() if stamp)
    name = str(next(iter(stamps), f"response table {part.number + 1}"))
    return Origin(name, max(size, 1), partial(_seen, part, stamps), verify)


def _seen(part: Part, expected: Stamps) -> Part:
    """The part, if the worker has its files. They may be copies, so their times are not compared."""
    for path, stamp in _stamps(part).items():
        if stamp is None or stamp[0] != (expected[path] or (None,))[0]:
            raise InputError(
                f"A worker has {'no' if stamp is None else 'another'} file at {path}. "
                "Put the responses on a file system that every worker mounts at the same path."
            )
    return part


def _refuse_unshared(cluster: Cluster, out: Path) -> None:
    """Learn before the fit, not after it, that a worker cannot write its examinees."""
    folder = out.expanduser().resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
    with writing(out), NamedTemporaryFile(dir=nearest, prefix=".probe-") as probe:
        seen = cluster.on_each_worker(Path(probe.name).exists)
    if blind := [address for address, found in seen.items() if not found]:
        raise InputError(
            f"The workers write the examinees into {folder}, which {listing(blind)} cannot see. "
            "Choose an --out on a file system that every worker mounts at the same path."
        )
