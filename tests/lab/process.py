"""Running programs, and waiting for things."""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Sequence, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("RNIC_BUILD", "build-asan")

# A shell script, or a program and its arguments.
Command = str | Sequence[Any]
T = TypeVar("T")


class Output(str):
    """What a command printed on both streams, with its exit status."""

    status: int

    @classmethod
    def of(cls, command: Command, text: str, status: int, check: bool) -> "Output":
        if check and status != 0:
            raise AssertionError(f"exit status {status} from {command}\n{text}")
        output = cls(text)
        output.status = status
        return output


def arguments_of(command: Command) -> list[str]:
    if isinstance(command, str):
        return ["bash", "-eo", "pipefail", "-c", command]
    return [str(word) for word in command]


def run(command: Command, check: bool = True, timeout: float = 60, **options: Any) -> Output:
    done = subprocess.run(arguments_of(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, errors="replace", timeout=timeout, **options)
    return Output.of(command, done.stdout, done.returncode, check)


def end(process: subprocess.Popen, timeout: float = 30) -> int:
    """Ends a process with SIGTERM, or failing that with SIGKILL, and returns its status."""
    process.terminate()
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def unwind_on_signals() -> None:
    """Makes SIGTERM and SIGHUP act as Ctrl-C, and lets no second signal cut the clean-up short."""
    ending = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def unwind(*_: Any) -> None:
        for number in ending:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in ending:
        signal.signal(number, unwind)


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.03)
    return result
