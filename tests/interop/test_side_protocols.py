"""MOUNT, the portmapper and NFSACL, with Linux's own tools."""

import contextlib
import os
import re
import socket

import pytest

import file_checks as checks
from lab.process import run, wait_until
from rpc_client import RpcClient, u32

SERVICES = {("100003", "3", "tcp", "2049"), ("100227", "3", "tcp", "2049"),
            ("100005", "3", "udp", "20048"), ("100005", "3", "tcp", "20048"),
            ("100021", "4", "tcp", "20048"), ("100024", "1", "udp", "20048")}


def table(output):
    return {tuple(line.split()[:4]) for line in output.splitlines()}


def test_rpcinfo_lists_and_reaches_every_service(host, rnicd):
    assert table(host.run(["rpcinfo", "-p", rnicd.ip])) >= SERVICES
    for address in rnicd.ip, rnicd.ip6:
        assert table(host.run(["rpcinfo", address])) >= {
            ("100003", "3", "rdma", "0.0.0.0.78.81"), ("100003", "3", "rdma6", "::.78.81")}
    for netid, address, program in (("tcp", rnicd.ip, "nfs"), ("udp", rnicd.ip, "mountd"),
                                    ("tcp6", rnicd.ip6, "nlockmgr"), ("udp6", rnicd.ip6, "status"),
                                    ("udp", rnicd.ip, "portmapper")):
        assert "ready and waiting" in host.run(["rpcinfo", "-T", netid, address, program])
    assert "not registered" in host.run(["rpcinfo", "-T", "udp", rnicd.ip, "nfs", 3], check=False)


def test_showmount_and_a_bare_export(guest, host, new_rnicd):
    rnicd = new_rnicd(clients="")
    rnicd.folder.chmod(0o777)
    for address in rnicd.ip, rnicd.ip6:
        exports = host.run(["showmount", "-e", address])
        assert re.search(rf"^{rnicd.folder} .*{rnicd.ip}/16", exports, re.MULTILINE)
    with guest.mount(rnicd, "rdma,vers=3,nolock,mountproto=udp") as top:
        assert f"{guest.ip}:{rnicd.folder}" in host.run(["showmount", "-a", rnicd.ip])
        guest.call(checks.write_text, f"{top}/file", "root is squashed")
    assert guest.ip not in host.run(["showmount", "-a", rnicd.ip])
    assert (rnicd.folder / "file").stat().st_uid == 65534


def test_a_refused_mount_says_why(guest, new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.options += ["--export", f"{rnicd.scratch} 198.19.0.0/16(rw)"]
    rnicd.launch()
    for path, complaint in (rnicd.scratch, "access denied"), (rnicd.folder / "x", "No such file"):
        with pytest.raises(AssertionError, match=complaint):
            with guest.mounted(f"{rnicd.ip}:{path}", "rdma,vers=3,nolock"):
                pass
        assert f"refused to let {guest.ip} mount {path}:" in rnicd.log


def test_an_address_added_later_is_served(network, guest, rnicd):
    later = network.new_address()
    rnicd.ip_batch(f"address add {later.cidrs[0]} dev rnic0")
    (rnicd.folder / "file").touch()
    with guest.mounted(f"{later.ip}:{rnicd.folder}", "rdma,vers=3,nolock") as top:
        assert guest.call(os.listdir, top) == ["file"]


def test_acls_are_stored_inherited_and_obeyed(guest, rnicd):
    many = ",".join(f"u:{uid}:r" for uid in range(2000, 2400))
    show = "getfacl -n plain shared shared/inherited many removed"
    with guest.mount(rnicd, "rdma,vers=3,nolock") as top:
        guest.run(f"cd {top}; mkdir -m 750 shared; : >plain >many >removed\n"
                  f"setfacl -m u:1234:rx,d:u:1234:rw,d:g::- shared\n"
                  f"setfacl -m {many} many removed\n"
                  "setfacl -b removed; echo secret >shared/inherited")
    with guest.mount(rnicd, "rdma,vers=3,nolock") as top:
        seen = guest.run(f"cd {top}; {show}")
        read_as = "setpriv --regid 99 --clear-groups --reuid {} cat " + f"{top}/shared/inherited"
        assert guest.run(read_as.format(1234)) == "secret\n"
        assert "Permission denied" in guest.run(read_as.format(1235), check=False)
    assert seen == run(show, cwd=rnicd.folder)
    assert seen.count("user:1234:rw-") == 2 and seen.count("user:2399:r--") == 1


def registered(rnicd):
    return table(rnicd.run(["rpcinfo", "-p", "127.0.0.1"], check=False))


@pytest.fixture
def beside_rpcbind(new_rnicd):
    rnicd = new_rnicd(launch=False)
    # With a /run of its own, it cannot meet an rpcbind that this machine may have.
    rnicd.start("mount -t tmpfs run /run; exec rpcbind -f")
    wait_until(lambda: ("100000", "2", "udp", "111") in registered(rnicd), "rpcbind")
    return rnicd


def test_the_hosts_own_lock_manager_is_reported_and_left_alone(beside_rpcbind):
    rnicd = beside_rpcbind
    with contextlib.closing(RpcClient(rnicd, "127.0.0.1", 111, privileged=True)) as lockd:
        assert lockd.call(100000, 2, 1, u32(100021, 4, socket.IPPROTO_TCP, 4045)).u32()
    rnicd.launch()
    wait_until(lambda: "program 100021 version 4 to another server" in rnicd.log, "the warning")
    rnicd.stop()
    assert ("100021", "4", "tcp", "4045") in registered(rnicd)


def test_rnicd_registers_with_the_hosts_own_rpcbind(guest, host, beside_rpcbind):
    rnicd = beside_rpcbind
    rnicd.launch()
    rnicd.kill()
    rnicd.launch()
    wait_until(lambda: registered(rnicd) >= SERVICES, "the registration")
    assert str(rnicd.folder) in host.run(["showmount", "-e", rnicd.ip])
    guest.start_lock_services()
    with guest.mount(rnicd, "rdma,vers=3") as top:
        guest.run(f"flock {top}/file true")
    assert rnicd.stats()["nlm_calls"] >= 2
    rnicd.stop()
    assert not registered(rnicd) & SERVICES
    assert "another server" not in rnicd.log
