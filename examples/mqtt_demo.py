"""Track the worst of three stations' synthetic PM10 through Mosquitto, and kill a relay on the way.

    python examples/mqtt_demo.py

It needs the mqtt extra and the program `mosquitto`. It starts a broker of its own, on a free port of loopback.
"""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from mqtt_node import DELTA, HEARTBEAT_S, NETWORK


class City(ExitStack):
    """A broker and the nodes' processes, which all end with the `with` block."""

    def __enter__(self) -> Self:
        self.processes: dict[str, Any] = {}
        self.held: dict[str, Any] = {"value": None, "in_doubt": []}  # what the tracker last printed
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.callback(lambda: [self.kill(name) for name in reversed(list(self.processes))])
        return self

    def start_broker(self, *, allow_anonymous: bool = True) -> None:
        program = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))
        if program is None:
            raise SystemExit("This needs Mosquitto. On Debian: apt-get install mosquitto")
        settings = self._folder / "mosquitto.conf"
        settings.write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous {str(allow_anonymous).lower()}\n")
        self.processes["broker"] = broker = subprocess.Popen([program, "-c", settings], stderr=subprocess.DEVNULL)
        while broker.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        raise SystemExit("Mosquitto did not start.")

    def start(self, *names: str) -> None:
        """Start nodes, and wait until they are connected."""
        for name in names:
            words = [sys.executable, str(Path(__file__).with_name("mqtt_node.py")), name, "--port", str(self.port)]
            self.processes[name] = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for name in names:
            if not self.processes[name].stdout.readline():
                raise SystemExit(f"{name} did not start.")
            if name == NETWORK.root:
                threading.Thread(target=self._listen, args=[self.processes[name].stdout], daemon=True).start()

    def _listen(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.held = json.loads(line)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def measure(self, readings: dict[str, float]) -> None:
        for station, reading in readings.items():
            print(reading, file=self.processes[station].stdin, flush=True)


def main() -> None:
    dice, air = random.Random(1), dict.fromkeys(NETWORK.stations, 30.0)
    with City() as city:
        city.start_broker()
        city.start(*NETWORK.parent, NETWORK.root)
        print(f"The bound is {DELTA:g}, and the heartbeat {HEARTBEAT_S:g} s.\n  true  tracked")
        for step in range(28):
            if step == 8:
                print("relay-1 is killed, and smoke reaches the north.")
                city.kill("relay-1")
                air["north"] += 40
            if step == 14:
                city.start("relay-1")
                print("relay-1 is back, and knows nothing.")
            air = {station: round(value + dice.gauss(0, 2), 1) for station, value in air.items()}
            city.measure(air)
            time.sleep(0.25)
            true, held = max(air.values()), city.held["value"]
            remarks = [] if held is not None and abs(held - true) <= DELTA else ["beyond the bound"]
            remarks += ["in doubt"] if city.held["in_doubt"] else []
            print(f"{true:6.1f} {'none' if held is None else f'{held:.1f}':>8}  {', '.join(remarks)}".rstrip())


if __name__ == "__main__":
    main()
