"""Time a process, and find the most memory that it and its children held."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Measured:
    wall_s: float
    peak_mb: float
    output: str


def measure(command: Sequence[object]) -> Measured:
    peak_bytes, done = 0, threading.Event()

    def watch(root: psutil.Process) -> None:
        nonlocal peak_bytes
        while not done.wait(0.1):
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=errors, cwd=ROOT)
        threading.Thread(target=watch, args=[process], daemon=True).start()
        status = os.waitpid(process.pid, 0)[1]  # Popen.wait polls, which would round the time up
        wall_s = time.perf_counter() - start
        done.set()
        output.seek(0)
        errors.seek(0)
        if status:
            raise subprocess.SubprocessError(f"{command[:4]} failed:\n{errors.read()[-3000:]}")
        return Measured(wall_s, peak_bytes / 1e6, output.read())


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory_gb = psutil.virtual_memory().total / 2**30
    cpu = model[1] if model else platform.machine()
    return f"{psutil.cpu_count()} cores ({cpu}), {memory_gb:.0f} GiB, {platform.system()}"
