"""Reads a folder of event files with the real TensorBoard, for tests/examples/tensorboard.rs.

Two servers stay open on loopback, one with each of TensorBoard's loaders. For each line on standard
input, this waits until both show what a fresh reader finds, and prints that as one line of JSON.
"""

import json
import sys
import time
import types
import urllib.parse
import urllib.request

Scalars = dict[str, list[list[float]]]

TIMEOUT_SECONDS = 60


def serve(folder: str, loads_fast: bool) -> str:
    from tensorboard import program
    from tensorboard.plugins.core.core_plugin import CorePluginLoader
    from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

    board = program.TensorBoard(plugins=[CorePluginLoader(), ScalarsPlugin])
    flags = ["--host=127.0.0.1", "--port=0", "--reload_interval=1"]
    board.configure(["", f"--logdir={folder}", f"--load_fast={str(loads_fast).lower()}", *flags])
    return str(board.launch())


def ask(server: str, route: str, **query: str) -> bytes:
    address = f"{server}data/plugin/scalars/{route}?{urllib.parse.urlencode(query)}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        return bytes(reply.read())


def shown_by(server: str) -> Scalars:
    tags = json.loads(ask(server, "tags")).get(".", {})
    points = {tag: json.loads(ask(server, "scalars", run=".", tag=tag)) for tag in tags}
    return {tag: [[step, value] for _, step, value in points[tag]] for tag in tags}


def found_in(folder: str) -> Scalars:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
    return {
        tag: [[point.step, point.value] for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def main(folder: str) -> None:
    # TensorBoard's own switch for running without TensorFlow, which takes long to import.
    sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
    servers = [serve(folder, loads_fast) for loads_fast in (True, False)]
    for _ in sys.stdin:
        found, deadline = found_in(folder), time.monotonic() + TIMEOUT_SECONDS
        for server in servers:
            while (shown := shown_by(server)) != found:
                if time.monotonic() > deadline:
                    sys.exit(f"{server} shows {shown}, and the files have {found}")
                time.sleep(0.1)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
