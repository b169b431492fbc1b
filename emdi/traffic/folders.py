"""Folders and files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from emdi.errors import InputError, listing

if TYPE_CHECKING:
    from emdi.collect.paths import PathLike


def local_folder(out: PathLike) -> Path:
    if "://" in os.fspath(out):
        raise InputError("Traffic results go to a folder on a local or mounted disk, not to a URL.")
    return Path(out).expanduser().resolve()


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from error


@contextmanager
def new_folder(out: PathLike, mark: str, own: Collection[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to fill, then put it at `out`. Only one that holds `mark`, and `own` at most, is replaced."""
    target = local_folder(out)

    def check() -> None:
        if Path.cwd().is_relative_to(target):
            raise InputError(f"--out {target} holds the current folder. Name a new one.")
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        if not (target / mark).is_file():
            raise InputError(f"{target} exists and was not made by this command. Choose another --out.")
        if others := sorted({entry.name for entry in target.iterdir()} - {mark, *own}):
            raise InputError(f"{target} also holds {listing(others, 5)}. Move that, or choose another --out.")
        if not overwrite:
            raise InputError(f"{target} exists. Add --overwrite to replace it.")

    staging, old = (target.with_name(f".{target.name}.{word}-{uuid.uuid4().hex[:12]}") for word in ("staging", "old"))
    try:
        with writing_to(target):
            check()
            staging.mkdir(parents=True)
            yield staging
            check()
            if target.exists():
                target.rename(old)
            staging.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def new_file(file: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write to, then rename that. A durable file survives a power cut."""
    yield (partial := file.with_name(f".{file.name}.{uuid.uuid4().hex[:12]}.partial"))
    if durable:
        _sync(partial)
    partial.replace(file)
    if durable:
        _sync(file.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
