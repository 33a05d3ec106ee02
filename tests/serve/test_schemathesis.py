import subprocess
import sys
from pathlib import Path

from support.served import running

from flock.serve import FlockApp

ARGUMENTS = "--checks all --max-examples 10 --seed 1 --generation-database none --no-color"


def test_the_server_keeps_to_its_description(shop, tmp_path):
    with running(FlockApp(shop.flock, token="t0ken")) as http:
        command = [Path(sys.executable).with_name("schemathesis"), "run", str(http.base_url.join("/openapi.json"))]
        command += ["--header", "Authorization: Bearer t0ken", *ARGUMENTS.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(shop.noted()) > 20
    print(done.stdout)
