"""Runs inside a guest: takes one JSON request per line from the host, each on its own thread."""

import importlib
import json
import os
import subprocess
import sys
import threading
import traceback
from typing import Any

channel = os.open("/dev/channel", os.O_RDWR)
sending = threading.Lock()


def shell(script: str) -> tuple[str, int]:
    # A file, unlike a pipe, is not kept open by the daemons that a script leaves running.
    with open(os.memfd_create("output"), errors="replace") as output:
        status = subprocess.call(["bash", "-eo", "pipefail", "-c", script],
                                 stdout=output, stderr=output)
        output.seek(0)
        return output.read(), status


def send(answer: dict[str, Any]) -> None:
    line = json.dumps(answer).encode() + b"\n"
    with sending:
        while line:
            line = line[os.write(channel, line):]


def serve(request: dict[str, Any]) -> None:
    try:
        function = getattr(importlib.import_module(request["module"]), request["function"])
        send({"id": request["id"], "result": function(*request["arguments"])})
    except Exception:
        send({"id": request["id"], "error": traceback.format_exc()})


sys.path += sys.argv[1:]
for text in open(channel, "rb"):
    threading.Thread(target=serve, args=[json.loads(text)], daemon=True).start()
