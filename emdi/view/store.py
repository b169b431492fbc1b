"""Put a view in place whole or not at all, and read its manifest back."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs as arrow_fs

from emdi.collect import paths
from emdi.collect.paths import Location
from emdi.errors import InputError, first_line, listing
from emdi.view.manifest import FORMAT_VERSION, Manifest
from emdi.view.parts import REJECTED_FOLDER, SAMPLE_FOLDER

MANIFEST_FILE = "_emdi.json"
_OWN_FILE = re.compile(
    rf"(({REJECTED_FOLDER}|{SAMPLE_FOLDER})/)?(part-\d+-[0-9a-f]{{12}}-[-0-9a-f]+|_regions-\w+)\.parquet"
)


def read_manifest(folder: Location) -> Manifest:
    _recover(folder)
    file = folder / MANIFEST_FILE
    if not folder.is_folder() or not file.exists():
        problem = f"is not a view: it has no {MANIFEST_FILE}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Make a view with emdi enrich --out.")
    try:
        with file.open() as stream:
            manifest = json.loads(stream.read())
        version = int(manifest["format_version"])
        names = [name for batch in manifest["batches"] for name in batch["files"]] if version <= FORMAT_VERSION else []
        if odd := [name for name in names if not _OWN_FILE.fullmatch(name)]:
            raise ValueError(f"it lists {odd[0]!r}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged: {first_line(error)}. Make the view again with --overwrite.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has view format {version}, and this EMDI reads up to {FORMAT_VERSION}. Upgrade EMDI."
        )
    return manifest


def files_in(folder: Location) -> set[str]:
    entries = folder.entries(recursive=True)
    return {e.path[len(folder.path) + 1 :] for e in entries if e.type != arrow_fs.FileType.Directory}


class Destination:
    """Where a view goes. Files are written to `folder`, and count only after `commit`."""

    def __init__(self, out: paths.PathLike, *, overwrite: bool, append: bool) -> None:
        if overwrite and append:
            raise InputError("--overwrite and --append exclude each other.")
        target = paths.locate(out)
        self.target = target.at(os.path.realpath(target.path)) if target.is_local else target
        self._overwrite = overwrite
        # An object store cannot rename a folder. There the files go in place, and the manifest comes last.
        self._can_rename = target.is_local or (target.scheme.startswith("hdfs") and not append)
        _recover(self.target)
        self.existing = read_manifest(self.target) if append and self._is_view() else None
        self._check_target()
        staging = self.target.parent / f".{self.target.name}.staging-{uuid.uuid4().hex[:12]}"
        self.folder = staging if self._can_rename else self.target
        self._before = set() if self._can_rename else files_in(self.target)

    def check_outside(self, inputs: Iterable[str]) -> None:
        """Replacing a view must not take an input with it."""
        if inside := [name for name in inputs if (name + "/").startswith(f"{self.target}/")]:
            raise InputError(f"{inside[0]} is inside {self.target}, which would be replaced. Choose another --out.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            try:
                for name in (REJECTED_FOLDER, SAMPLE_FOLDER):
                    self.folder.fs.create_dir((self.folder / name).path)
            except OSError as error:
                raise InputError(
                    f"{self.target} cannot be written: {first_line(error)}. Choose another --out."
                ) from error
            yield
        except BaseException:
            with suppress(OSError):
                if self._can_rename or not self._before:
                    self.folder.fs.delete_dir(self.folder.path)
                else:
                    self._delete(name for name in files_in(self.folder) - self._before if _OWN_FILE.fullmatch(name))
            raise

    def commit(self, manifest: Manifest) -> None:
        wanted = {name for batch in manifest["batches"] for name in batch["files"]}
        wanted |= {manifest["regions"]["file"]} if manifest["regions"] else set()
        present = files_in(self.folder)
        with self._exclusive():
            if self.existing and read_manifest(self.target) != self.existing:
                raise InputError(f"Another run changed {self.target} meanwhile. Run this one again.")
            if self.existing and self._can_rename:
                for name in files_in(self.target) - present - {MANIFEST_FILE}:
                    if name in wanted or not _OWN_FILE.fullmatch(name):
                        Path((self.folder / name).path).parent.mkdir(parents=True, exist_ok=True)
                        os.link((self.target / name).path, (self.folder / name).path)
                        present.add(name)
            if lost := wanted - present:
                raise InputError(f"{min(lost)} is not in {self.folder}. On a cluster, --out must be on shared storage.")
            with self.folder.fs.open_output_stream((self.folder / MANIFEST_FILE).path) as stream:
                stream.write(json.dumps(manifest, indent=1, ensure_ascii=False).encode())
            self._before = present
            self._delete(name for name in present - wanted if _OWN_FILE.fullmatch(name))
            if self._can_rename:
                self._swap()

    def _swap(self) -> None:
        self._check_target()
        target, fs, old = self.target, self.target.fs, _set_aside(self.target)
        if old.exists():
            fs.delete_dir(old.path)
        if target.exists() and target.entries():
            fs.move(target.path, old.path)
        elif target.exists():
            fs.delete_dir(target.path)
        fs.move(self.folder.path, target.path)
        # Runs that were killed left their folders behind.
        for entry in target.parent.entries():
            if entry.path == old.path or re.fullmatch(
                rf"\.{re.escape(target.name)}\.staging-\w{{12}}", entry.base_name
            ):
                with suppress(OSError):
                    fs.delete_dir(entry.path)

    def _is_view(self) -> bool:
        return self.target.is_folder() and (self.target / MANIFEST_FILE).exists()

    def _check_target(self) -> None:
        target = self.target
        if target.is_local and Path.cwd().is_relative_to(target.path):
            raise InputError(f"--out {target} holds the current folder. Name a new one, such as --out view.")
        if self._is_view():
            if not (self._overwrite or self.existing):
                raise InputError(f"The view {target} exists. Add --overwrite to replace it, or --append to add to it.")
            own = [name for name in files_in(target) if name == MANIFEST_FILE or _OWN_FILE.fullmatch(name)]
            others = sorted(name for name in files_in(target) - set(own) if not Path(name).name.startswith("."))
            if others and self._overwrite and self._can_rename:
                raise InputError(
                    f"{target} also holds {listing(others, 5)}, which EMDI did not write. Move that first."
                )
        elif target.exists():
            # On an object store, parts without a manifest are what a killed run left.
            leftovers = target.is_folder() and not self._can_rename and all(map(_OWN_FILE.fullmatch, files_in(target)))
            if not (leftovers or (target.is_folder() and not target.entries())):
                raise InputError(
                    f"{target} exists and is not a view, so EMDI will not replace it. Choose another --out."
                )

    def _delete(self, names: Iterable[str]) -> None:
        for name in list(names):
            self.folder.fs.delete_file((self.folder / name).path)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self.target.is_local:
            yield
            return
        import fcntl

        descriptor = os.open(self.target.parent.path, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _set_aside(target: Location) -> Location:
    return target.parent / f".{target.name}.replaced"


def _recover(target: Location) -> None:
    """Put back the old view if a run was killed between moving it aside and moving the new one in."""
    if target.scheme.startswith(("s3", "gs", "abfs")) or target.exists():
        return
    if (_set_aside(target) / MANIFEST_FILE).exists():
        target.fs.move(_set_aside(target).path, target.path)
