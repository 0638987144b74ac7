"""A Linux client works through loss, a dead link, damaged frames and crashes."""

import contextlib
import os
import random
import socket
import time
from pathlib import Path

import pytest

import file_checks as checks
from lab.process import wait_until
from test_wire import ETHERNET, IPV4, UDP, icrc_of

MINUTES = float(os.environ.get("SOAK_MINUTES", 3))
CRASHES = 5
DAMAGED_FRAMES = 50_000
GROWTH_MAX_KIB = 16 * 1024
PATIENCE = 900
BTH = ETHERNET + IPV4 + UDP
PSN = BTH + 9
SOURCE = slice(ETHERNET + 12, ETHERNET + 16)
ROCE_PORT = (4791).to_bytes(2, "big")
ALL_PROTOCOLS = 3

# Each round writes other bytes, so a lost write cannot hide behind the round before.
WORK = """
cd {top}; mkdir -p {name}; cd {name}
while [[ ! -e /share/enough ]]; do
    round=$((++rounds))
    fio --minimal --thread --size=4m --rw=randwrite --verify=crc32c --verify_fatal=1 \\
        --verify_state_save=0 --randseed=$round --rate=1m --output=/tmp/{name}.fio \\
        --name=direct --direct=1 --ioengine=libaio --iodepth=16 --bsrange=512-256k \\
        --name=buffered --bsrange=1000-70000 --bs_unaligned --end_fsync=1
    stress-ng --quiet --verify --temp-path . --hdd 1 --hdd-bytes 1m --hdd-ops 32 \\
        --rename 1 --rename-ops 20 --dentry 1 --dentries 16 --dentry-ops 32
    echo $round >/share/{name}
done
"""


class Workers:
    def __init__(self, guest, mounts):
        self.guest = guest
        self.jobs = {name: guest.start(WORK.format(top=top, name=name))
                     for name, top in mounts.items()}

    def rounds(self):
        for job in self.jobs.values():
            assert not job.done(), job.wait()
        paths = [self.guest.share / name for name in self.jobs]
        return [int(path.exists() and path.read_text() or 0) for path in paths]

    def finish_a_round(self):
        before = self.rounds()
        wait_until(lambda: time.sleep(1) or all(map(int.__gt__, self.rounds(), before)),
                   "every worker to finish a round", PATIENCE)

    def stop(self):
        (self.guest.share / "enough").touch()
        for job in self.jobs.values():
            job.wait(timeout=PATIENCE)


def damaged(frame, chance, stranger):
    """
    A packet with a right ICRC, from the peer, at the expected PSN is the peer's own, whatever it
    holds. So a copy keeps its old PSN, or gets a distant one, unless it comes from a stranger.
    """
    copy = bytearray(frame)
    for _ in range(chance.randint(1, 4)):
        index = chance.randrange(BTH - 4, min(len(copy), BTH + chance.choice([12, 60, 300])))
        copy[index] ^= 1 << chance.randrange(8)
    if chance.randrange(4) == 0:
        copy[SOURCE] = stranger
    else:
        copy[PSN:PSN + 3] = frame[PSN:PSN + 3]
        copy[PSN] ^= chance.choice([0, 0x40, 0x80])
    copy[-4:] = icrc_of(copy)
    return copy


def send_damaged_frames(network, guest, rnicd, workers):
    chance = random.Random(1)
    stranger = socket.inet_aton(network.new_address().ip)
    theirs = socket.inet_aton(guest.ip)
    with network.socket(socket.AF_PACKET, socket.SOCK_RAW) as cable:
        cable.bind((rnicd.cables[0], ALL_PROTOCOLS))
        cable.settimeout(PATIENCE)
        samples = []
        while len(samples) < 500:
            frame = cable.recv(65536)
            if frame[SOURCE] == theirs and frame[BTH - 6:BTH - 4] == ROCE_PORT:
                samples.append(frame)
        workers.finish_a_round()
        for _ in range(DAMAGED_FRAMES // 100):
            for sample in chance.choices(samples, k=100):
                cable.send(damaged(sample, chance, stranger))
            time.sleep(0.05)


def footprint(rnicd):
    """KiB of memory, and descriptors."""
    process = Path(f"/proc/{rnicd.process.pid}")
    status = dict(line.split(":") for line in (process / "status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]), len(list((process / "fd").iterdir()))


def meet_every_trouble(network, guest, rnicd, workers):
    with network.dropping("udp dport 4791 numgen random mod 50 == 0"):
        workers.finish_a_round()
    network.ip_batch(f"link set {rnicd.cables[0]} down")
    time.sleep(30)
    network.ip_batch(f"link set {rnicd.cables[0]} up")
    workers.finish_a_round()
    send_damaged_frames(network, guest, rnicd, workers)
    workers.finish_a_round()


@pytest.mark.slow
def test_no_wrong_byte_and_little_growth(network, guest, new_rnicd):
    rnicd = new_rnicd(options=["--lease", "20", "--cache", "8M"], launch=False)
    # Freed memory would otherwise pile up in the sanitizer.
    rnicd.env["ASAN_OPTIONS"] = "quarantine_size_mb=2"
    rnicd.launch()
    with contextlib.ExitStack() as stack:
        mounts = {name: stack.enter_context(guest.mount(rnicd, options)) for name, options in
                  [("v3", "rdma,vers=3,nolock"), ("v41", "rdma,vers=4.1")]}
        guest.call(checks.stream, f"{mounts['v3']}/kept", 1, 12, timeout=PATIENCE)
        workers = Workers(guest, mounts)
        for _ in range(CRASHES):
            wait_until(lambda: time.sleep(1) or workers.rounds() and
                       rnicd.stats()["rpc_write_bytes"] > 2 * checks.MIB, "writes", PATIENCE)
            rnicd.kill()
            rnicd.launch()
        start, footprints = time.monotonic(), []
        while len(footprints) < 2 or time.monotonic() < start + 60 * MINUTES:
            meet_every_trouble(network, guest, rnicd, workers)
            footprints.append(footprint(rnicd))
            print(f"{time.monotonic() - start:.0f} s: rounds {workers.rounds()},"
                  f" KiB and descriptors {footprints[-1]}", flush=True)
        workers.stop()
        guest.call(checks.check_stream, f"{mounts['v41']}/kept", 1, 12, timeout=PATIENCE)
    counts = rnicd.stats()
    print({name: count for name, count in counts.items() if count})
    assert counts["roce_dropped_wrong_peer"] and counts["roce_packets_resent"]
    assert footprints[-1][0] - footprints[0][0] < GROWTH_MAX_KIB
    wait_until(lambda: footprint(rnicd)[1] <= footprints[0][1], "idle files to be closed")
