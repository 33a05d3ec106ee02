"""Temporal's development server, on a free loopback port."""

import socket
import subprocess
import time


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)
    return value


class TemporalServer:
    """With `keeps`, its state is in a file and outlives a restart."""

    def __init__(self, folder, keeps=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self._folder = f"127.0.0.1:{self.port}", folder
        self._options = ["--db-filename", folder / "temporal.db"] if keeps else []
        # By default a shard looks for new tasks 20 times a second, which holds one run to 10 steps a second.
        self._options += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"]
        # It deletes a closed workflow only once the closing is acknowledged, by default after 30 seconds.
        self._options += ["--dynamic-config-value", 'history.transferProcessorUpdateAckInterval="1s"']

    def start(self):
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        with (self._folder / "temporal.log").open("a") as log:
            self.process = subprocess.Popen([*command, "--namespace", "other", *self._options], stdout=log, stderr=log)
        health = ["temporal", "operator", "namespace", "describe", "--namespace", "other", "--address", self.address]
        eventually(
            lambda: self.process.poll() is not None or not subprocess.run(health, capture_output=True).returncode
        )
        assert self.process.poll() is None, (self._folder / "temporal.log").read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
