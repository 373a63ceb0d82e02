"""Runs programs under a time limit."""

import contextlib
import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0)

    def has_passed(self) -> bool:
        return self.seconds_left() == 0

    def or_in(self, seconds: float) -> "Deadline":
        """Whichever comes first."""
        return Deadline(min(self.seconds_left(), seconds))


class Finished(NamedTuple):
    failure: str | None
    output: str
    """Standard output and standard error together."""

    def error(self, lines: int) -> str:
        return "\n".join([str(self.failure), *self.output.splitlines()[-lines:]])


def run(
    command: Sequence[str | Path],
    seconds: float,
    environment: Mapping[str, str],
    folder: Path | None = None,
) -> Finished:
    """No child of the program outlives the call."""
    if seconds <= 0:
        return Finished("no time was left to start it", "")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds if math.isfinite(seconds) else None)
            failure = f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"stopped after {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return Finished(failure, output.read())
