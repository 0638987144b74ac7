"""The verbs library and its daemon side, through the C programs in tests/verbs."""

import contextlib
import os
import random
import re
import shutil
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from lab.process import BUILD, ROOT, run
from verbs_fixtures import assert_all_freed, nic  # noqa: F401

CHECK = BUILD / "tests/verbs/verbs-check"
LIBRARY = BUILD / "rdma/verbs/librnic-verbs.so"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def cases(name):
    return re.findall(r"^CASE\((\w+)\)", (ROOT / f"tests/verbs/{name}.c").read_text(), re.M)


def check(daemon, *arguments):
    daemon.run(["rnic", "run", CHECK, *arguments])


@contextlib.contextmanager
def paused(daemon, case):
    """The body runs while the case waits at its pause."""
    process = daemon.start(["rnic", "run", CHECK, case], stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "ready\n"
    yield process
    process.communicate("\n", timeout=30)
    assert process.returncode == 0


@pytest.fixture
def daemon(nic):  # noqa: F811
    nic.scratch.joinpath("control").chmod(0o666)
    yield nic
    assert_all_freed(nic)


@pytest.mark.parametrize("variant", ["adopted", "foreign ipv6"])
@pytest.mark.parametrize("case", cases("traffic"))
def test_traffic(daemon, case, variant):
    check(daemon, case, *variant.split())


@pytest.mark.parametrize("case", cases("queues") + cases("memory") + cases("isolation"))
def test_case(daemon, case):
    check(daemon, case)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("case", cases("connections"))
def test_connections(daemon, case, family):
    check(daemon, case, family)


@pytest.mark.cores
def test_two_poll_cores(new_rnicd):
    daemon = new_rnicd(poll_cores=2)
    for case in ["rc_every_opcode_and_size", "qps_under_load_move_to_a_side_core",
                 "synchronous_endpoints_and_a_peer_that_exits",
                 "a_process_can_be_killed_at_any_moment"]:
        check(daemon, case)
    assert_all_freed(daemon)


def exports(library):
    lines = run(["nm", "-D", "--defined-only", library]).splitlines()
    return {line.split()[2] for line in lines if line.split()[1] == "T"}


def test_every_call_that_takes_an_object_is_ours():
    # These touch no object, or only an rsocket, which cannot be made.
    harmless = re.compile(r".*_str|.*_rate.*|ibv_copy_.*|ibv_do(nt)?fork_range|ibv_get_sysfs_path"
                          r"|ibv_read_sysfs_file|ibv_register_driver|r(?!dma_|socket).*")
    system = {symbol.split("@")[0]
              for name in ("libibverbs.so", "librdmacm.so")
              for symbol in exports(run(["cc", f"-print-file-name={name}"]).strip())
              if "PRIVATE" not in symbol}
    needed = {name for name in system if not harmless.fullmatch(name)}
    assert len(needed) > 90
    assert exports(LIBRARY) == needed | {"ibv_query_gid_type",
                                         "madvise", "mremap", "stat", "access", "open"}


def test_without_a_daemon_rnic_run_says_how_to_start_one(host, tmp_path):
    output = host.run(f"RNIC_SOCKET={tmp_path}/none rnic run true", check=False)
    assert output.status == 1 and "no daemon" in output and "rnicd -l" in output


def test_rnic_run_passes_on_the_status_and_names_a_missing_program(daemon):
    assert daemon.run(["rnic", "run", "sh", "-c", "exit 7"], check=False).status == 7
    output = daemon.run(["rnic", "run", "no-such-program"], check=False)
    assert output.status == 127 and "no-such-program" in output


def test_an_installed_copy_serves_a_user_that_the_socket_admits(daemon):
    prefix = daemon.scratch / "prefix"
    run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", prefix])
    [rnic] = prefix.glob("**/bin/rnic")
    program = shutil.copy(CHECK, prefix)
    daemon.run([*AS_NOBODY, rnic, "run", program, "adopted_and_foreign_regions_can_overlap"])
    assert str(prefix) in daemon.run([rnic, "run", "printenv", "LD_PRELOAD"])
    daemon.scratch.joinpath("control").chmod(0o660)
    output = daemon.run([*AS_NOBODY, rnic, "run", "true"], check=False)
    assert output.status == 1 and "Permission denied" in output


def status_of(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_4096_qps_with_a_region_each(daemon):
    pid = daemon.process.pid

    def usage():
        return (status_of(pid, "VmRSS") >> 10, len(os.listdir(f"/proc/{pid}/fd")),
                Path(f"/proc/{pid}/maps").read_text().count("memfd:rnic"))

    before, foreign = usage(), daemon.stats()["verbs_regions_foreign"]
    with paused(daemon, "thousands_of_qps_with_a_region_each"):
        mebibytes, descriptors, mappings = (now - then for now, then in zip(usage(), before))
        idle = cpu_share(pid)
    print(f"{mebibytes} MiB, {descriptors} descriptors, {mappings} mappings, {idle:.2%} of a core")
    assert mebibytes < 256 and descriptors < 10 and mappings < 10 and idle < 0.02
    assert daemon.stats()["verbs_regions_foreign"] == foreign


def cpu_share(pid, seconds=1.0):
    def nanoseconds():
        return sum(int(path.read_text().split()[0])
                   for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))

    time.sleep(0.2)
    before = nanoseconds()
    time.sleep(seconds)
    return (nanoseconds() - before) / 1e9 / seconds


def test_an_idle_daemon_sleeps_until_a_doorbell_wakes_it(daemon):
    with paused(daemon, "traffic_before_and_after_a_pause"):
        assert cpu_share(daemon.process.pid) < 0.02
        before = daemon.stats()["verbs_wake_ups"]
        time.sleep(0.1)
    assert daemon.stats()["verbs_wake_ups"] > before


def test_an_address_change_is_an_event(daemon):
    with paused(daemon, "an_address_change_is_an_event"):
        daemon.run("ip address add 198.19.0.1/32 dev rnic0")
    daemon.run("ip address del 198.19.0.1/32 dev rnic0")


def test_a_program_outlives_its_daemon(new_rnicd):
    daemon = new_rnicd(clients=None)
    with paused(daemon, "the_daemon_is_replaced"):
        daemon.stop()
        daemon.launch()


class RawClient(socket.socket):
    """Speaks to the daemon without the library. The sizes are those of protocol.h."""

    REQUEST_BYTES = 232
    STEP_ASIDE, GIVE_MEMORY, COMMANDS = 6, 7, 38

    def __init__(self, daemon):
        super().__init__(socket.AF_UNIX)
        self.settimeout(10)
        self.connect(daemon.env["RNIC_SOCKET"])
        self.sendall(b"verbs\n")
        greeting, self.shared, _, _ = socket.recv_fds(self, 4096, 3)
        self.status = struct.unpack_from("Ii", greeting)[1]

    def call(self, *words, fds=()):
        request = struct.pack(f"{len(words)}I", *words).ljust(self.REQUEST_BYTES, b"\0")
        socket.send_fds(self, [request], fds)
        return struct.unpack_from("iI", self.recv(4096))

    def close(self):
        while self.shared:
            os.close(self.shared.pop())
        super().close()


def test_random_requests_do_no_harm(daemon):
    dice = random.Random(1)
    first_handle = 1 << 18
    likely = [0, 0, 0, 0, 1, 2, 4, 32, 64, 64, 4096, 0x106, first_handle, first_handle, 2**32 - 1]
    accepted = set()
    for _ in range(4):
        with RawClient(daemon) as client:
            for _ in range(1500):
                command = dice.randrange(client.COMMANDS + 1)
                words = dice.choices(likely, k=dice.choice([0, 1, 12, 54]))
                handle = dice.choice([0, first_handle, first_handle, first_handle + 1])
                if client.call(command, handle, 0, 0, *words)[0] == 0:
                    accepted.add(command)
            client.send(b"half a request")
    assert len(accepted) > 8
    check(daemon, "atomics")


def test_shared_files_are_sealed_and_only_memory_is_accepted(daemon, tmp_path):
    with RawClient(daemon) as client:
        for fd in client.shared[:2]:
            with pytest.raises(PermissionError):
                os.ftruncate(fd, 0)
        assert client.call(client.STEP_ASIDE)[0] == 0
        for path, good in [(tmp_path / "mem", False), ("/proc/self/comm", False),
                           ("/proc/self/mem", True)]:
            with open(path, "wb+", buffering=0) as file:
                assert (client.call(client.GIVE_MEMORY, fds=[file.fileno()])[0] == 0) == good


def test_a_user_has_a_limit_on_processes_and_on_side_cores(daemon):
    threads = status_of(daemon.process.pid, "Threads")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(RawClient(daemon)) for _ in range(257)]
        assert [client.status == 0 for client in clients] == [True] * 256 + [False]
        assert all(client.call(client.STEP_ASIDE)[0] == 0 for client in clients[:20])
        assert status_of(daemon.process.pid, "Threads") <= threads + 4
    assert "no more than 256 processes" in daemon.log
