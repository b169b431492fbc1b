"""One node of a tracking network as a process of its own, talking to the others through an MQTT broker.

    python examples/mqtt_node.py north --port PORT       a station: takes readings from standard input, one a line
    python examples/mqtt_node.py relay-1 --port PORT     aggregates the stations; relay-2 forwards
    python examples/mqtt_node.py tracker --port PORT     prints what it holds, as a line of JSON, when that changes

mqtt_demo.py starts a broker and all six.
"""

import argparse
import json
import queue
import sys
import threading
import time
from contextlib import suppress

from emdi.tracking import MqttLink, Network, Observer, Relay, Tracker

NETWORK = Network(["north", "centre", "south"], function="max", topology="broom", relays=2)
DELTA = 5.0
HEARTBEAT_S = 1.0  # short for the sake of the demonstration; in the field, minutes or hours
TICK_S = 0.05


def observe(observer: Observer, link: MqttLink) -> None:
    lines: queue.Queue[str] = queue.Queue()
    threading.Thread(target=lambda: list(map(lines.put, sys.stdin)), daemon=True).start()
    while True:
        reading = None  # a gap, in which the last reading holds
        with suppress(queue.Empty, ValueError):
            reading = float(lines.get(timeout=TICK_S))
        link.send(NETWORK.parent[observer.name], observer.observe(time.time(), reading))


def relay(node: Relay, link: MqttLink) -> None:
    while True:
        link.deliver(node.receive, TICK_S)
        link.send(NETWORK.parent[node.name], node.tick(time.time()))


def track(tracker: Tracker, link: MqttLink) -> None:
    shown = None
    while True:
        link.deliver(tracker.receive, TICK_S)
        if (held := {"value": tracker.value(time.time()), "in_doubt": tracker.in_doubt}) != shown:
            print(json.dumps(shown := held), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=[*NETWORK.parent, NETWORK.root])
    parser.add_argument("--port", type=int, required=True, help="of the broker, on this machine")
    options = parser.parse_args()
    with MqttLink(options.name, port=options.port) as link, suppress(KeyboardInterrupt):
        print("connected", flush=True)
        if options.name in NETWORK.stations:
            observe(NETWORK.observer(options.name, DELTA, heartbeat_s=HEARTBEAT_S), link)
        elif options.name == NETWORK.root:
            track(NETWORK.tracker(heartbeat_s=HEARTBEAT_S), link)
        else:
            relay(NETWORK.relay(options.name, heartbeat_s=HEARTBEAT_S), link)


if __name__ == "__main__":
    main()
