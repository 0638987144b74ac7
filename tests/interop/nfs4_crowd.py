"""
nfs4_crowd.py SERVER COUNT: many idle NFSv4 clients, each with a session that has Linux's limits
and a cached reply. Prints one line once they all exist, then renews their leases as Linux does.
"""

import itertools
import resource
import socket
import sys
import time

from nfs4_client import Client, Connection

RENEWAL_SECONDS = 60
LIFE_SECONDS = 600
# One address may have 4,096 connections.
CLIENTS_PER_CONNECTION = 4


def main(server, count):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    clients = []
    while len(clients) < count:
        connection = Connection(socket, server)
        clients += [Client(connection) for _ in range(CLIENTS_PER_CONNECTION)]
    print(f"ready with {min(client.grant.fore.slots for client in clients)} slots", flush=True)
    renewals = count * LIFE_SECONDS // RENEWAL_SECONDS
    for client in itertools.islice(itertools.cycle(clients), renewals):
        time.sleep(RENEWAL_SECONDS / count)
        client.do()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
