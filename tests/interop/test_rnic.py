"""The `rnic` command, and what the daemon offers to monitoring."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess

import pytest

from lab.daemon import Rnicd, af_packet, eal_arguments
from lab.network import Namespace
from lab.process import BUILD, run, wait_until

METRICS_PORT = 9587


def ask(rnicd, *words):
    return json.loads(rnicd.run(["rnic", *words, "--json"]))


def refusal(rnicd, *words, status=1):
    output = rnicd.run(["rnic", *words], check=False)
    assert (output.status, len(output.splitlines())) == (status, 1), output
    return output


def connects(host, rnicd, port):
    with host.socket() as client:
        return client.connect_ex((rnicd.ip, port)) == 0


def tshark(path, *fields):
    lines = run(["tshark", "-r", path, "-T", "fields", *(f"-e{field}" for field in fields)])
    return [line.split("\t") for line in lines.splitlines() if "\t" in line]


@pytest.fixture(scope="module")
def busy(network):
    """A daemon with two poll cores, from which a client at `client` keeps reading over RoCE."""
    with contextlib.closing(Rnicd(network, poll_cores=2)) as rnicd, \
            contextlib.closing(Namespace()) as station:
        rnicd.options += ["--metrics", f"127.0.0.1:{METRICS_PORT}"]
        rnicd.launch()
        network.plug(station, "eth0", 9000)
        address = network.new_address()
        rnicd.client = address.ip
        station.start(["nice", "rnic-load", *eal_arguments([af_packet("eth0")]), "--", "--addr",
                       address.cidrs[0], "--size", "1M", "--block", "4k", "--depth", 1,
                       "--seconds", 300, f"{rnicd.ip}:{rnicd.folder}"], stdout=subprocess.DEVNULL)
        wait_until(lambda: rnicd.stats()["rpc_read_bytes"], "reads")
        yield rnicd


@pytest.mark.cores
def test_status_shows_ports_exports_and_cache(busy):
    status = ask(busy, "status")
    assert f"{busy.ip}/16" in status["ports"][0]["addresses"]
    assert status["exports"] == [{"path": str(busy.folder), "client": "*",
                                  "options": ["rw", "no_root_squash", "insecure"]}]
    assert 0 < status["cache"]["free_bytes"] < status["cache"]["bytes"]
    assert re.search(rf"{busy.ip}/16.*{busy.folder} .*Cache: \d+ MiB",
                     busy.run(["rnic", "status"]), re.DOTALL)


@pytest.mark.cores
def test_the_client_and_its_qp_are_listed(busy):
    [client] = ask(busy, "clients")
    assert (client["address"], client["rdma"]) == (busy.client, 1)
    assert client["in_bytes"] > 2**20 and client["calls"] > 1
    [qp] = ask(busy, "qps")
    assert (qp["peer"], qp["state"], qp["owner"], qp["mtu"]) == (busy.client, "rts", "nfs", 4096)


@pytest.mark.parametrize("command", ["ports", "qps", "clients", "exports", "latency"])
@pytest.mark.cores
def test_tables_are_aligned(busy, command):
    titles, *rows = busy.run(["rnic", command]).splitlines()
    assert rows
    for row in rows:
        cells = list(re.finditer(r"\S+( \S+)?", row))
        for title, cell in zip(re.finditer(r"\S+", titles), cells, strict=True):
            assert title.start() == cell.start() or title.end() == cell.end(), (titles, row)


@pytest.mark.cores
def test_every_operation_is_counted_and_timed(busy):
    def reads():
        return busy.stats()["rpc_read_bytes"] // 4096

    before = reads()
    [read] = [row for row in ask(busy, "latency") if row["operation"] == "read"]
    # One call may be between the two counts.
    assert before - 1 <= read["calls"] <= reads() + 1
    assert 0 < read["p50_ns"] <= read["p90_ns"] <= read["p99_ns"] <= read["max_ns"]
    assert re.search(r"roce_dropped_bad_icrc +0  Packets.* write +\d+ ",
                     busy.run(["rnic", "stats"]), re.DOTALL)


@pytest.mark.cores
def test_top_shows_only_what_happens_now(busy):
    def rates():
        now = ask(busy, "top", "--count", 1, "--interval", 0.2)
        return now["clients"] and now["operations"] and now

    now = wait_until(rates, "some calls")
    assert [row["operation"] for row in now["operations"]] == ["read"]
    assert [row["client"] for row in now["clients"]] == [busy.client]
    assert busy.run(["rnic", "top", "-c", 2, "--interval", 0.05]).count("CALLS/s") == 4


@pytest.mark.cores
def test_wireshark_reads_a_capture(busy, tmp_path):
    assert "40 frames captured" in busy.run(["rnic", "capture", "--count", 40, tmp_path / "wire"])
    frames = tshark(tmp_path / "wire", "frame.interface_name", "frame.packet_flags_direction",
                    "ip.src", "infiniband.bth.opcode", "frame.len", "frame.cap_len")
    assert len(frames) == 40 and (tmp_path / "wire").stat().st_mode & 0o077 == 0
    assert {(port, int(direction, 0), source) for port, direction, source, *_ in frames} == \
        {("rnic0", 1, busy.client), ("rnic0", 2, busy.ip)}
    assert all(opcode and length == kept for *_, opcode, length, kept in frames)
    assert max(int(frame[-1]) for frame in frames) > 4096


def test_an_interrupted_capture_is_whole_and_has_looped_frames(new_rnicd, tmp_path):
    rnicd = new_rnicd(clients=None)
    capture = rnicd.start(["rnic", "capture", "--length", 80, tmp_path / "wire"])
    wait_until((tmp_path / "wire").exists, "the capture")
    assert "another capture" in refusal(rnicd, "capture", tmp_path / "second")
    assert rnicd.run(["rnic", "run", "rping", "-c", "-a", rnicd.ip], check=False).status != 0
    capture.send_signal(signal.SIGINT)
    assert capture.wait(30) == 0
    assert tshark(tmp_path / "wire", "ip.dst", "frame.cap_len") == [[rnicd.ip, "80"]] * 2


@pytest.mark.cores
def test_promtool_accepts_the_metrics(busy):
    def get(path):
        with busy.socket() as scraper:
            scraper.connect(("127.0.0.1", METRICS_PORT))
            scraper.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return scraper.makefile(newline="").read().split("\r\n\r\n")

    head, page = get("/metrics")
    assert " 200 " in head and " 404 " in get("/")[0]
    assert run(["promtool", "check", "metrics"], input=page) == ""
    assert all(f"\nrnicd_{name}_total " in page for name in busy.stats())
    assert re.search(r'seconds_bucket{protocol="nfs\d",operation="read",le="17.18"} [1-9]', page)


@pytest.mark.cores
def test_dpdk_telemetry_has_the_figures(busy):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as telemetry:
        def query(command):
            telemetry.send(command.encode())
            return json.loads(telemetry.recv(65536))[command.split(",")[0]]

        telemetry.connect(str(next(busy.scratch.glob("**/dpdk_telemetry.v2"))))
        telemetry.recv(1024)
        assert query("/rnicd/stats").keys() >= busy.stats().keys()
        assert query("/rnicd/stats,rpc_read_bytes")["rpc_read_bytes"] > 0
        assert any(name.endswith("_read") and entry["p50_ns"] > 0
                   for name, entry in query("/rnicd/latency").items())


@pytest.mark.cores
def test_listeners_come_and_go(host, busy):
    before = busy.run(["rnic", "listeners"])
    assert "ipv4 rdma 0.0.0.0 20049" in before.splitlines()
    added = busy.run(["rnic", "listeners", "add", "tcp", busy.ip, 3049])
    assert f"ipv4 tcp {busy.ip} 3049" in added and connects(host, busy, 3049)
    assert "already" in refusal(busy, "listeners", "add", "tcp", busy.ip, 3049)
    assert busy.run(["rnic", "listeners", "remove", "ipv4", "tcp", busy.ip, 3049]) == before
    assert not connects(host, busy, 3049)
    assert "20049" not in busy.run("rnic listeners remove ipv4 rdma 0.0.0.0 20049")
    assert sorted(busy.run("rnic listeners add rdma 20049").split("\n")) == \
        sorted(before.split("\n"))


@pytest.mark.parametrize("words, cause, status", [
    ("frobnicate", "frobnicate", 2), ("ports all", "all", 2), ("status --count 1", "--count", 2),
    ("top --interval 0", "--interval", 2), ("capture --count", "--count", 2),
    ("capture --port rnic9 /dev/null", "rnic9", 1), ("reset", "virtual", 1),
    ("listeners add sctp 1", "sctp", 1), ("listeners add tcp 70000", "70000", 1),
    ("listeners add tcp 198.19.9.9 1", "198.19.9.9", 1), ("listeners remove tcp 5", "5", 1),
])
@pytest.mark.cores
def test_a_mistake_gets_one_line(busy, words, cause, status):
    assert cause in refusal(busy, *words.split(), status=status)


@pytest.mark.cores
def test_other_users_may_look_but_not_touch(busy):
    def as_nobody(*words):
        with open(BUILD / "mgmt/rnic") as program:
            return busy.run(["setpriv", "--reuid=65534", "--clear-groups", f"--regid={group}",
                             f"/proc/self/fd/{program.fileno()}", *words], check=False,
                            pass_fds=[program.fileno()])

    group = (busy.scratch / "control").stat().st_gid
    assert as_nobody("listeners").status == as_nobody("clients").status == 0
    for words in "reload", "reset", "capture /dev/null", "listeners remove tcp 2049":
        assert "only root" in as_nobody(*words.split())
    group = 65534
    assert "join the group" in as_nobody("status")


def test_reload_takes_a_good_file_and_keeps_out_a_bad_one(host, new_rnicd):
    def admitted():
        return host.run(["rnic-load", "--tcp", "--size", "4k", "--block", "4k", "--seconds", 0.01,
                         f"{rnicd.ip}:{rnicd.folder}"], check=False).status == 0

    rnicd = new_rnicd(launch=False, clients=None)
    exports, odd = rnicd.scratch / "exports", rnicd.scratch / os.fsdecode(b"caf\xe9 \x1b[2J")
    odd.mkdir()
    exports.write_text(f"{rnicd.folder} {host.ip}(rw,no_root_squash,insecure)\r\n")
    rnicd.options += ["--exports", str(exports)]
    rnicd.launch()
    exports.write_text(f"# tighter\n{rnicd.folder} *(rw,sec=krb5p)\n")
    assert f"{exports}:2" in refusal(rnicd, "reload") and admitted()
    exports.write_text(f"{rnicd.folder} 198.19.0.0/255.255.0.0(rw,anonuid=7)\n"
                       f"{rnicd.scratch}/caf\\351\\040\\033[2J *(ro)\n")
    listing = rnicd.run(["rnic", "reload"])
    assert "anonuid=7" in listing and "caf\\xe9 \\x1b[2J" in listing and not admitted()


def test_the_daemon_stops_while_commands_wait(new_rnicd, tmp_path):
    rnicd = new_rnicd()
    waiting = [rnicd.start(["rnic", "top", "--interval", 5]),
               rnicd.start(["rnic", "capture", tmp_path / "wire"])]
    wait_until((tmp_path / "wire").exists, "the capture")
    rnicd.stop()
    assert [process.wait(30) for process in waiting] == [1, 1]


def test_systemd_is_told_when_it_serves_and_stops(new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.env["NOTIFY_SOCKET"] = str(rnicd.scratch / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(rnicd.env["NOTIFY_SOCKET"])
        manager.settimeout(30)
        rnicd.launch()
        rnicd.stop()
        assert [manager.recv(64), manager.recv(64)] == [b"READY=1", b"STOPPING=1"]
