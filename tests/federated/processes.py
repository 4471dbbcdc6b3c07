"""The `tinsmith federate` command as real processes, none of which can outlive the tests."""

import os
import re
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tinsmith.federated import tethered


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return result


class Command:
    def __init__(self, stack: ExitStack, name, *arguments):
        self._file = Path(f"{name}.txt")
        file = stack.enter_context(self._file.open("wb"))
        started = tethered.start("tinsmith.cli:main", "federate", *arguments, stdout=file, stderr=file)
        self.process = stack.enter_context(started)

    def said(self):
        return self._file.read_text()

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.said()), self.said)

    def status(self):
        wait_until(lambda: self.process.poll() is not None, self.said)
        return self.process.returncode


def running_here():
    """The other processes whose working folder is this one, on Linux."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == Path.cwd() and int(process.name) != os.getpid():
                found.append(process)
    return found


def addresses(process):
    """Both ends of each of its IP sockets, without the ports, in the kernel's hexadecimal."""
    held, found = set(), set()
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):
            held.add(os.readlink(descriptor))
    for table in filter(Path.exists, (process / "net" / name for name in ("tcp", "tcp6", "udp", "udp6"))):
        for _, local, remote, *_, inode in (line.split()[:10] for line in table.read_text().splitlines()[1:]):
            if f"socket:[{inode}]" in held:
                found.add((local.split(":")[0], remote.split(":")[0]))
    return found
