"""The folder of a result. Steps appear in it as they become final, so a run that dies can go on from there."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emdi.collect.paths import Location
from emdi.errors import InputError, first_line, listing, reading
from emdi.view.store import files_in

FORMAT_VERSION = 1
MANIFEST, TIMELINE, REGIONS, FLOW_MAP = "_patterns.json", "_timeline.parquet", "_regions.parquet", "_flows.html"
RULES, PROVISIONAL, WORK = "_rules", "_provisional", "_work"
# A part is named after the first and the last step that it holds. Putting it in place is what commits them.
_PART = re.compile(r"part-(\d{7})-(\d{7})\.parquet")
_OWN_FILE = re.compile(
    rf"({RULES}/)?{_PART.pattern}|{PROVISIONAL}/step-\d+-\w+\.parquet|{WORK}/\w{{32}}\.(bin|partial)|"
    + "|".join(map(re.escape, (MANIFEST, TIMELINE, REGIONS, FLOW_MAP)))
)
Manifest = dict[str, Any]


def read_manifest(folder: Location) -> Manifest:
    file = folder / MANIFEST
    if not folder.is_folder() or not file.exists():
        problem = f"holds no patterns: it has no {MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Make them with emdi patterns mine --out.")
    with reading(str(file), "a manifest", KeyError, TypeError), file.open() as stream:
        manifest = json.loads(stream.read())
        if (version := int(manifest["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {version}, and this EMDI reads up to {FORMAT_VERSION}. Upgrade EMDI."
            )
        if missing := {"complete", "settings", "checksum", "counts", "run", "variables"} - set(manifest):
            raise ValueError(f"it lacks {listing(sorted(missing))}")
    return manifest


def parts(folder: Location) -> list[str]:
    return [entry.base_name for entry in folder.entries() if _PART.fullmatch(entry.base_name)]


def final_steps(names: Sequence[str], count: int) -> np.ndarray:
    """Say for each step whether one of these parts holds it."""
    is_final = np.zeros(count, bool)
    for name in names:
        first, last = map(int, re.findall(r"\d+", name))
        is_final[first : last + 1] = True
    return is_final


def commit(folder: Location, steps: Sequence[int] | np.ndarray, patterns: pa.Table, rules: list[pa.Table]) -> None:
    name = f"part-{steps[0]:07}-{steps[-1]:07}.parquet"
    write_tables(folder, f"{RULES}/{name}", rules)
    write_tables(folder, name, [patterns])


def write_tables(folder: Location, name: str, tables: Sequence[pa.Table]) -> None:
    """Each table starts a row group."""

    def write(stream: pa.NativeFile) -> None:
        schema = tables[0].schema
        repeating = ["step", "support", "people", "next", "cells.list.element", "premise.list.element"]
        # Without Arrow's own schema, readers see dictionary-encoded text as plain text.
        with pq.ParquetWriter(
            stream,
            schema,
            store_schema=False,
            use_dictionary=repeating,
            write_statistics=["step"],
            write_batch_size=1 << 14,
        ) as writer:
            for table in tables:
                writer.write_table(table, row_group_size=max(len(table), 1))

    _write_whole(folder, name, write)


def write_manifest(folder: Location, manifest: Manifest) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1, ensure_ascii=False)
    write_bytes(folder, MANIFEST, text.encode())


def write_bytes(folder: Location, name: str, content: bytes) -> None:
    _write_whole(folder, name, lambda stream: stream.write(content))


def _write_whole(folder: Location, name: str, write: Callable[[pa.NativeFile], object]) -> None:
    partial = folder / WORK / f"{uuid.uuid4().hex}.partial"
    with folder.fs.open_output_stream(partial.path) as stream:
        write(stream)
    folder.fs.move(partial.path, (folder / name).path)


class Output:
    """Looks at `--out` before any work is done, and changes it only once the traces have proved usable."""

    def __init__(self, folder: Location, *, overwrite: bool) -> None:
        self.folder, self._overwrite = folder, overwrite
        self._check()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        folder, is_new = self.folder, not self.folder.exists()
        try:
            folder.fs.create_dir(folder.path)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {first_line(error)}. Choose another --out.") from error
        with self._alone():
            self._check()
            self._remove(WORK)
            try:
                folder.fs.create_dir((folder / WORK).path)
            except OSError as error:
                raise InputError(f"{folder} cannot be written: {first_line(error)}. Choose another --out.") from error
            try:
                yield
            finally:
                with suppress(OSError):
                    self._remove(WORK)
                    if is_new and not folder.entries():
                        folder.fs.delete_dir(folder.path)

    def begin(self, manifest: Manifest, steps: int) -> np.ndarray:
        """Return the steps that are left to mine."""
        folder = self.folder
        if (folder / MANIFEST).exists() and not self._overwrite:
            held = read_manifest(folder)
            changed = [name for name, value in manifest["settings"].items() if held["settings"].get(name) != value]
            if changed or held["checksum"] != manifest["checksum"]:
                raise InputError(
                    f"{folder} holds an unfinished run with other {listing(changed or ['traces'])}. "
                    "Repeat that command to finish it, or add --overwrite to start afresh."
                )
            kept = {name for part in parts(folder) for name in (part, f"{RULES}/{part}")}
        else:
            kept = set()
            if (folder / MANIFEST).exists():  # so that a crash while clearing leaves nothing to be trusted or resumed
                write_manifest(folder, {**manifest, "checksum": None})
        for name in files_in(folder) - kept - {MANIFEST}:
            if _OWN_FILE.fullmatch(name) and not name.startswith(WORK):
                folder.fs.delete_file((folder / name).path)
        write_manifest(folder, manifest)
        for name in (RULES, PROVISIONAL):
            folder.fs.create_dir((folder / name).path)
        return np.flatnonzero(~final_steps(parts(folder), steps))

    def finish(self, manifest: Manifest) -> None:
        self._remove(PROVISIONAL)
        write_manifest(self.folder, {**manifest, "complete": True, "parts": parts(self.folder)})

    def _check(self) -> None:
        folder = self.folder
        if not folder.exists():
            return
        if folder.is_local and Path.cwd().is_relative_to(os.path.realpath(folder.path)):
            raise InputError(f"--out {folder} holds the current folder. Name a new one, such as --out patterns.")
        is_result = folder.is_folder() and (folder / MANIFEST).exists()
        if not folder.is_folder() or not (is_result or all(entry.base_name == WORK for entry in folder.entries())):
            raise InputError(
                f"{folder} exists and holds no patterns, so EMDI will not write to it. Choose another --out."
            )
        if is_result and not self._overwrite and read_manifest(folder)["complete"]:
            raise InputError(f"{folder} holds finished patterns. Add --overwrite to replace them.")
        names = (name for name in files_in(folder) if not Path(name).name.startswith("."))
        if others := sorted(name for name in names if not _OWN_FILE.fullmatch(name)):
            raise InputError(f"{folder} also holds {listing(others, 5)}, which EMDI did not write. Move that first.")

    def _remove(self, name: str) -> None:
        if (self.folder / name).exists():
            self.folder.fs.delete_dir((self.folder / name).path)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self.folder.is_local:
            yield
            return
        import fcntl

        descriptor = os.open(self.folder.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another run is writing to {self.folder}. Wait for it, or choose another --out."
                ) from None
            except OSError:  # some network file systems have no locks
                pass
            yield
        finally:
            os.close(descriptor)
