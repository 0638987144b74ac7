"""Fixtures that every interoperability test shares. docs/testing.md shows how to use them."""

import contextlib

import pytest

from lab.daemon import Rnicd
from lab.guest import Guest
from lab.network import Host, Network
from lab.process import unwind_on_signals

unwind_on_signals()


@pytest.fixture(scope="session")
def network():
    with contextlib.closing(Network()) as made:
        yield made


@pytest.fixture(scope="session")
def guest(network):
    """A Linux client. All tests share one boot, so each undoes what it changes."""
    with contextlib.closing(Guest(network)) as made:
        yield made


@pytest.fixture(scope="session")
def second_guest(network):
    with contextlib.closing(Guest(network)) as made:
        yield made


@pytest.fixture(scope="session")
def host(network):
    """A station without RDMA, for clients that run at native speed."""
    with contextlib.closing(Host(network)) as made:
        yield made


@pytest.fixture
def new_rnicd(network):
    """Makes daemons with the arguments of `Rnicd`. Each must stop cleanly after the test."""
    with contextlib.ExitStack() as daemons:
        def make(launch=True, **settings):
            daemon = daemons.enter_context(contextlib.closing(Rnicd(network, **settings)))
            daemons.callback(lambda: print(daemon.log))
            if launch:
                daemon.launch()
            return daemon

        yield make


@pytest.fixture
def rnicd(new_rnicd):
    """A daemon that exports an empty folder to everyone."""
    return new_rnicd()
