"""Files are right through a Linux mount and in the folder, in every version and on every link."""

import json
import os
import re
import stat

import pytest

import file_checks as checks
from lab.process import run, wait_until

VERSIONS = ["vers=3,nolock", "vers=4.1", "vers=4.2"]
V3, V41, V42 = VERSIONS
QUICK_LINKS = {
    V3: ["rdma 9000", "rdma 1500", "rdma6 9000", "rdma6 1500", "tcp 9000", "tcp6 1500"],
    V41: ["rdma 9000", "rdma6 1500"],
    V42: ["rdma6 9000", "tcp 1500"],
}


def every_link():
    for version in VERSIONS:
        for transport in "rdma", "rdma6", "tcp", "tcp6":
            for mtu in 9000, 1500:
                quick = f"{transport} {mtu}" in QUICK_LINKS[version]
                yield pytest.param(f"proto={transport},{version}", mtu,
                                   marks=() if quick else pytest.mark.slow)


@pytest.fixture(params=[V3, pytest.param(V41, marks=pytest.mark.slow), V42])
def over_rdma(request):
    return f"rdma,{request.param}"


def check_files(guest, rnicd, options):
    checks.make_listing(rnicd.folder)
    with guest.mount(rnicd, options) as top:
        guest.call(checks.make_all, top)
    with guest.mount(rnicd, options) as top:
        guest.call(checks.check_all, top)
    rnicd.stop()
    checks.check_all(rnicd.folder)


@pytest.mark.parametrize("options, mtu", every_link())
def test_files_are_right_after_a_remount_and_in_the_folder(guest, new_rnicd, options, mtu):
    with guest.mtu(mtu):
        check_files(guest, new_rnicd(mtu=mtu), options)


def test_the_smallest_inline_size_makes_long_calls_and_replies(guest, rnicd, over_rdma):
    limits = "tee /proc/sys/sunrpc/rdma_max_inline_{read,write} <<<"
    guest.run(limits + "1024")
    try:
        check_files(guest, rnicd, over_rdma)
    finally:
        guest.run(limits + "4096")


@pytest.mark.parametrize("percent", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_lost_frames_damage_nothing(network, guest, rnicd, percent):
    with network.dropping(f"udp dport 4791 numgen inc mod {100 // percent + 1} == 7"):
        with guest.mount(rnicd, f"rdma,{V3}") as top:
            guest.call(checks.stream, f"{top}/file", 1, 2)
        with guest.mount(rnicd, f"rdma,{V3}") as top:
            guest.call(checks.check_stream, f"{top}/file", 1, 2)


def test_fio_verifies_its_data(guest, rnicd, over_rdma):
    with guest.mount(rnicd, over_rdma) as top:
        guest.run(f"fio --output-format=json --output=/share/fio.json --directory={top} --thread"
                  " --size=6m --rw=randwrite --verify=crc32c --verify_state_save=0"
                  " --name=direct --direct=1 --ioengine=libaio --iodepth=16 --bsrange=512-256k"
                  " --name=buffered --bsrange=1000-70000 --bs_unaligned --end_fsync=1")
    for job in json.loads((guest.share / "fio.json").read_text())["jobs"]:
        assert job["error"] == 0 and job["read"]["io_bytes"] > 5 * checks.MIB


def test_a_file_far_larger_than_the_cache(guest, new_rnicd):
    rnicd = new_rnicd(options=["--cache", "8M"])
    with guest.mount(rnicd, f"rdma,{V3}") as top:
        guest.call(checks.stream, f"{top}/file", 1, 40)
    with guest.mount(rnicd, f"rdma,{V3}") as top:
        guest.call(checks.check_stream, f"{top}/file", 1, 40)
    checks.check_stream(rnicd.folder / "file", 1, 40)


def test_a_copy_survives_kill_9(guest, new_rnicd, over_rdma):
    rnicd = new_rnicd(options=["--lease", "5"])
    with guest.mount(rnicd, over_rdma) as top:
        copy = guest.submit(checks.stream, f"{top}/file", 1, 48)
        wait_until(lambda: rnicd.stats()["rpc_write_bytes"] > 4 * checks.MIB, "the copy")
        rnicd.kill()
        assert not copy.done()
        rnicd.launch()
        copy.result(120)
    checks.check_stream(rnicd.folder / "file", 1, 48)


def test_a_local_edit_is_seen_at_the_next_open(guest, rnicd, over_rdma):
    local = rnicd.folder / "file"
    with guest.mount(rnicd, over_rdma) as top:
        guest.call(checks.write_text, f"{top}/file", "the client's words")
        assert guest.call(checks.read_text, f"{top}/file") == "the client's words"
        checks.write_text(local, "server", 4)
        assert guest.call(checks.read_text, f"{top}/file") == "the server's words"
        guest.call(checks.write_text, f"{top}/file", "reply", 13)

        (rnicd.folder / "new").write_text("made here")
        os.replace(rnicd.folder / "new", rnicd.folder / "other")
        guest.call(os.listdir, top)
        assert guest.call(checks.read_text, f"{top}/other") == "made here"
    rnicd.stop()
    assert local.read_text() == "the server's reply"


@pytest.mark.cores
def test_two_poll_cores_share_pages_of_one_file(guest, new_rnicd, over_rdma):
    rnicd = new_rnicd(poll_cores=2)
    lanes, size, count = 4, 5003, 400
    (rnicd.folder / "file").touch()
    with guest.mount(rnicd, f"{over_rdma},nconnect=2") as top:
        for writer in [guest.submit(checks.write_stripes, f"{top}/file", lane, lanes, size, count)
                       for lane in range(lanes)]:
            writer.result(120)
        guest.call(checks.check_stripes, f"{top}/file", size, count)
    rnicd.stop()
    checks.check_stripes(rnicd.folder / "file", size, count)


def test_a_cached_read_copies_nothing_and_a_write_copies_once(guest, rnicd):
    size = 8 * checks.MIB
    with guest.mount(rnicd, f"rdma,{V3}") as top:
        guest.call(checks.stream, f"{top}/file", 1, 8)
    written = rnicd.stats()
    with guest.mount(rnicd, f"rdma,{V3}") as top:
        guest.call(checks.check_stream, f"{top}/file", 1, 8)
    read = rnicd.stats()
    assert written["rdma_page_bytes_placed"] == read["rdma_page_bytes_placed"] == size
    assert read["roce_page_bytes_attached"] == size
    for other_copy in ("rpc_write_bytes_inline", "rpc_read_bytes_copied", "roce_page_bytes_copied",
                       "roce_frames_gathered", "nfs_cache_merged_bytes", "nfs_disk_read_bytes",
                       "nfs_disk_buffered_bytes"):
        assert read[other_copy] == 0, other_copy


def test_a_full_disk_reaches_the_writer_and_passes(guest, new_rnicd, over_rdma):
    rnicd = new_rnicd(launch=False)
    rnicd.prelude = f"mount -t tmpfs -o size=2m full {rnicd.folder}"
    rnicd.launch()
    with guest.mount(rnicd, over_rdma) as top:
        with pytest.raises(AssertionError, match="No space left on device"):
            guest.call(checks.stream, f"{top}/file", 1, 6)
        guest.call(os.unlink, f"{top}/file")
        guest.call(checks.stream, f"{top}/small", 1, 1)
    with guest.mount(rnicd, over_rdma) as top:
        guest.call(checks.check_stream, f"{top}/small", 1, 1)


def test_users_get_the_permissions_that_the_folder_gives_them(guest, rnicd, over_rdma):
    run("mkdir -m 1777 public; mkdir -m 700 private; echo secret >private/file\n"
        "install -m 640 -g 77 private/file grouped; install -m 4777 /dev/null setuid\n"
        "install -m 711 /bin/busybox busybox; touch public/roots", cwd=rnicd.folder)
    with guest.mount(rnicd, over_rdma) as top:
        def as_user(script, groups="88"):
            return guest.run(f"cd {top}; setpriv --reuid 1234 --regid 99 --groups {groups}"
                             f" sh -ec '{script}'", check=False)

        for denied in "cat private/file", "cat grouped", ": >new", "rm -f public/roots":
            assert re.search("Permission denied|not permitted", as_user(denied)), denied
        assert as_user("cat grouped", groups="5,77") == "secret\n"
        assert as_user("echo more >>setuid; umask 277; echo mine >public/mine") == ""
        assert as_user("./busybox echo it runs") == "it runs\n"
    mine = (rnicd.folder / "public/mine").stat()
    assert (mine.st_uid, mine.st_gid, mine.st_mode & 0o777, mine.st_size) == (1234, 99, 0o400, 5)
    assert not (rnicd.folder / "setuid").stat().st_mode & stat.S_ISUID


@pytest.mark.slow
def test_a_copy_survives_a_cut_cable(network, guest, rnicd, over_rdma):
    with guest.mount(rnicd, over_rdma) as top:
        copy = guest.submit(checks.stream, f"{top}/file", 1, 48)
        wait_until(lambda: rnicd.stats()["rpc_write_bytes"] > 4 * checks.MIB, "the copy")
        with network.dropping("udp dport 4791"):
            wait_until(lambda: rnicd.stats()["roce_retries_exceeded"], "the QP to fail", 120)
        copy.result(240)
    checks.check_stream(rnicd.folder / "file", 1, 48)
