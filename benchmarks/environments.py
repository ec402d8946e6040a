"""Peers run in environments of their own, so that their requirements never meet ours."""

import json
import subprocess
import sys


def run_apart(folder, requirements, script, *arguments):
    """Run `script` in the environment at `folder`, and read its last line as JSON."""
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", requirements], check=True)
        ready.touch()
    output = subprocess.check_output([python, script, *map(str, arguments)], text=True)
    return json.loads(output.splitlines()[-1])
