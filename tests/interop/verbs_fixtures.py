"""Daemons that are just NICs, and programs that run as a server and a client."""

import contextlib
import itertools
import re
import subprocess
import tempfile
import time

import pytest

from lab.daemon import Rnicd
from lab.guest import Guest
from lab.process import Output, end, wait_until

# What the programs say when their server is not listening yet.
TOO_EARLY = re.compile(r"Couldn't connect|Connection refused|Unexpected CM event bl blka"
                       r"|REJECTED(?!;)|UNREACHABLE|failed to connect")
ports = itertools.count(21000)


def launched(network, **settings):
    with contextlib.closing(Rnicd(network, **settings)) as daemon:
        daemon.launch()
        yield daemon


@pytest.fixture(scope="module")
def nic(network):
    yield from launched(network)


@pytest.fixture(scope="module")
def second_nic(network):
    yield from launched(network, clients=None)


def assert_all_freed(daemon):
    def balanced():
        stats = daemon.stats()
        return (stats["verbs_processes_opened"] == stats["verbs_processes_closed"]
                and stats["verbs_objects_created"] == stats["verbs_objects_freed"])

    wait_until(balanced, "the daemon to free what its applications held")


class Program:
    """A verbs program under `rnic run`, or on a guest's Soft-RoCE."""

    def __init__(self, station, command, seconds):
        self.script = f"timeout -k 1 {seconds} stdbuf -oL {command}"
        self.seconds = seconds
        self.job = self.process = None
        if isinstance(station, Guest):
            self.job = station.start(self.script)
        else:
            self.log = tempfile.TemporaryFile("w+", errors="replace")
            self.process = station.start(f"exec rnic run {self.script}", stdout=self.log,
                                         stderr=subprocess.STDOUT)

    def running(self):
        return not self.job.done() if self.job else self.process.poll() is None

    def wait(self):
        if self.job:
            return self.job.wait(check=False, timeout=self.seconds + 30)
        self.process.wait()
        with self.log:
            self.log.seek(0)
            return Output.of(self.script, self.log.read(), self.process.returncode, check=False)

    def stop(self):
        if self.process:
            end(self.process)


def run_pair(server_station, server_command, client_station, client_command, seconds=40):
    """Returns what the server and the client printed. Both must succeed."""
    server = Program(server_station, server_command, seconds)
    while True:
        time.sleep(0.05)
        client = Program(client_station, client_command, seconds).wait()
        if client.status == 0 or not server.running() or not TOO_EARLY.search(client):
            break
    if client.status != 0:
        server.stop()
    served = server.wait()
    assert (served.status, client.status) == (0, 0), \
        f"{server_command} gave {served.status}:\n{served}\n" \
        f"{client_command} gave {client.status}:\n{client}"
    return served, client
