"""What `rnic` and Prometheus cost, against the budgets that we set for them."""

import contextlib
import json
import signal
import subprocess
import time
from pathlib import Path
from typing import Iterator

from cpus import CLIENT_CPU, SERVER_CPU, pinned
from lab.daemon import MEMIF_MTU, Rnicd, memif
from lab.network import Namespace, Network
from lab.process import wait_until
from nfs_servers import PinnedRnicd, eal
from rows import Plan, Row

ANSWER, SCRAPE = "rnic-4096-qps", "prometheus-scrape"
QPS = 4096
METRICS_PORT = 9587


def connect_qps(server: Rnicd, stack: contextlib.ExitStack) -> None:
    """perftest makes them, and is then paused."""
    def connected() -> bool:
        qps = json.loads(server.run(["rnic", "qps", "--json"]))
        return sum(qp["state"] in ("rtr", "rts") for qp in qps) == QPS

    command = ["rnic", "run", "ib_write_bw", "-F", "-q", QPS // 2, "-s", 8, "-t", 1, "-D", 600]
    ends = [server.start(command, stdout=subprocess.DEVNULL)]
    wait_until(lambda: ":18515" in server.run(["ss", "-ltn"]), "perftest to listen")
    ends.append(server.start([*command, "127.0.0.1"], stdout=subprocess.DEVNULL))
    for process in ends:
        stack.callback(process.kill)
    wait_until(connected, "the QPs", timeout=120)
    for process in ends:
        process.send_signal(signal.SIGSTOP)


def slowest_answer(plan: Plan, network: Network) -> float:
    def milliseconds(words: str) -> float:
        started = time.monotonic()
        subprocess.run(["rnic", *words.split()], env=server.env, stdout=subprocess.DEVNULL,
                       check=True)
        return 1000 * (time.monotonic() - started)

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Rnicd(network)))
        server.launch()
        connect_qps(server, stack)
        return max(plan.median(lambda: milliseconds(words))
                   for words in ("status", "stats", "clients", "qps", "qps --json"))


def http_thread_seconds(server: Rnicd) -> float:
    assert server.process
    [thread] = (task for task in Path(f"/proc/{server.process.pid}/task").iterdir()
                if (task / "comm").read_text().startswith("MHD"))
    return int((thread / "schedstat").read_text().split()[0]) / 1e9


def scrape_share(plan: Plan, network: Network) -> float:
    """Throughput is too noisy to show 1%, so this is the time taken from the server's one CPU."""
    def percent() -> float:
        before = http_thread_seconds(server)
        with server.socket() as scraper:
            scraper.connect(("127.0.0.1", METRICS_PORT))
            scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            if 'operation="read"' not in scraper.makefile().read():
                raise RuntimeError("the metrics lack the load")
        time.sleep(1)
        return 100 * (http_thread_seconds(server) - before)

    options = ["--metrics", f"127.0.0.1:{METRICS_PORT}"]
    with contextlib.closing(PinnedRnicd(network, options=options, mtu=MEMIF_MTU)) as server, \
            contextlib.closing(Namespace()) as client:
        server.eal = eal(SERVER_CPU, 512, memif("server", server.scratch / "memif"))
        server.launch()
        client.start(pinned(CLIENT_CPU, [
            "rnic-load", *eal(CLIENT_CPU, 256, memif("client", server.scratch / "memif")), "--",
            "--mtu", MEMIF_MTU, "--addr", network.new_address().cidrs[0], "--size", "16M",
            "--block", "4k", "--depth", 64, "--seconds", 600, f"{server.ip}:{server.folder}"]),
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: server.stats()["rpc_read_bytes"], "the load")
        return plan.median(percent)


def measure(plan: Plan) -> Iterator[Row]:
    for name, how, unit, budget in ((ANSWER, slowest_answer, "ms", 100),
                                    (SCRAPE, scrape_share, "% of a core", 1)):
        if plan.wants(name):
            with contextlib.closing(Network()) as network:
                value = how(plan, network)
            yield Row(name, value, unit, budget, "its budget", 1)
