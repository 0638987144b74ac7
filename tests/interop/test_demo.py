"""The demo works, and leaves nothing behind."""

import os
import re
import subprocess
import sys

import pytest

from lab.process import ROOT, run


@pytest.mark.parametrize("options, proof", [
    ([], r"verify .* Gb/s(?s:.*) 64M .* large-blocks"),
    pytest.param(["--linux"], r"\nevery byte is right(?s:.*) 64M .* data", marks=pytest.mark.slow),
], ids=["rnic-load", "linux"])
def test_the_demo(options, proof):
    with subprocess.Popen([sys.executable, "-m", "lab.demo", *options], cwd=ROOT / "tests",
                          stdout=subprocess.PIPE, text=True) as demo:
        output = demo.stdout.read()
    assert demo.returncode == 0 and re.search(proof, output), output
    assert f"rnicd-{demo.pid}-" not in run(["ip", "netns"])
    assert not os.path.exists(re.search(r"--state-dir (\S+)/state", output)[1])
