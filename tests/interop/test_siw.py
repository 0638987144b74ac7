"""iWARP with Linux's siw: the file tests that RoCE passes, rping and perftest."""

import contextlib
import os
import re

import pytest

from lab.guest import Guest
from test_files import (  # noqa: F401
    V3, V41, check_files, test_a_copy_survives_kill_9, test_a_file_far_larger_than_the_cache,
    test_a_full_disk_reaches_the_writer_and_passes, test_a_local_edit_is_seen_at_the_next_open,
    test_fio_verifies_its_data, test_the_smallest_inline_size_makes_long_calls_and_replies,
    test_two_poll_cores_share_pages_of_one_file,
    test_users_get_the_permissions_that_the_folder_gives_them)
from verbs_fixtures import assert_all_freed, nic, ports, run_pair  # noqa: F401

pytestmark = pytest.mark.siw


@pytest.fixture(scope="module")
def guest(network):
    module = os.environ.get("RNIC_SIW_MODULE")
    assert module, "set RNIC_SIW_MODULE to a siw.ko for the guest's kernel: see docs/iwarp.md"
    with contextlib.closing(Guest(network, siw=module)) as made:
        yield made


@pytest.fixture(params=[V3, V41])
def over_rdma(request):
    return f"rdma,{request.param}"


@pytest.mark.parametrize("options, mtu", [(f"proto=rdma,{V3}", 9000), (f"proto=rdma6,{V41}", 1500)])
def test_files_are_right_after_a_remount_and_in_the_folder(guest, new_rnicd, options, mtu):
    with guest.mtu(mtu):
        check_files(guest, rnicd := new_rnicd(mtu=mtu), options)
    assert "iWARP" not in rnicd.log


def perftest_report(server, client, command):
    try:
        return run_pair(server, command, client, f"{command} {server.ip}")[1]
    except AssertionError as failure:
        # siw fails a Send that is answered by a close before its own call into TCP has returned.
        # Under emulation that befalls perftest's goodbye, which has arrived if our side succeeded.
        output = str(failure)
        if " gave 0:" not in output or not re.search(r"Bad wc status 2\n.*\n.*to close", output):
            raise
        return output


@pytest.mark.parametrize("we_serve", [True, False])
@pytest.mark.parametrize("program", ["rping", "ib_write_bw", "ib_read_bw", "ib_send_bw",
                                     "ib_write_lat", "ib_read_lat", "ib_send_lat"])
def test_programs(nic, guest, program, we_serve):  # noqa: F811
    server, client = (nic, guest) if we_serve else (guest, nic)
    # This server opens the exchange, and siw sends no ready-to-receive message.
    first = int(program == "ib_write_lat")
    command = f"env RNIC_WIRE=iwarp RNIC_SPEAK_FIRST={first} {program} -p {next(ports)}"
    if program == "rping":
        command += f" -V -v -C 5 -S 50000 -a {server.ip}"
        assert "rdma-ping-4" in run_pair(server, f"{command} -s", client, f"{command} -c")[1]
    else:
        command += " -R -F -n 20"
        report = perftest_report(server, client, command)
        assert re.search(r"^ *\d+ +\d+ +\d+\.\d+", report, re.M), report
    assert_all_freed(nic)
