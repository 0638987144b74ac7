"""Fixtures for the tests that speak NFSv4 by hand."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from lab.daemon import Rnicd
from nfs4_client import Client, Connection


@pytest.fixture(scope="module")
def server4(network):
    """One daemon for a whole file of tests. Its connections alternate between two poll cores."""
    with contextlib.closing(Rnicd(network, poll_cores=2)) as daemon:
        daemon.launch()
        yield daemon


@pytest.fixture
def home(server4):
    """An empty folder in that daemon's export."""
    path = Path(tempfile.mkdtemp(dir=server4.folder))
    path.chmod(0o755)
    return path


@pytest.fixture
def connect(host):
    """Makes connections to a daemon from the host station."""
    with contextlib.ExitStack() as connections:
        yield lambda server, ip=None, station=host: connections.enter_context(
            contextlib.closing(Connection(station, ip or server.ip)))


@pytest.fixture
def alice(server4, connect):
    return Client(connect(server4))


@pytest.fixture
def bob(server4, connect):
    return Client(connect(server4))
