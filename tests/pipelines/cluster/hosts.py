"""Several hosts on one machine: network namespaces, joined by a router that can drop and delay.

The router is a thread between TUN devices, since not every kernel has netem. Nothing else can be
reached from the namespaces.
"""

import ctypes
import fcntl
import os
import pickle
import select
import struct
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cloudpickle

ROOT = Path(__file__).parents[3]
SCHEDULER, WORKERS = 1, (2, 3, 4)
"""The last number of each host's address. The client runs on the scheduler's host."""
ADDRESS = f"tcp://10.9.0.{SCHEDULER}:8786"
_TUNSETIFF, _TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001


class NoNamespaces(Exception):
    pass


class Hosts:
    def __init__(self, folder, stack):
        self.folder, self._stack, self._name = Path(folder), stack, f"tm{uuid.uuid4().hex[:8]}"
        self.cut, self.delay = set(), 0.0
        """The frozensets of two hosts between which nothing passes, and seconds each way."""
        self._devices = {host: self._make(host) for host in (SCHEDULER, *WORKERS)}
        self._running = True
        router = threading.Thread(target=self._route, daemon=True)
        router.start()
        stack.callback(router.join)
        stack.callback(setattr, self, "_running", False)

    def isolate(self, host):
        self.cut = {frozenset((host, other)) for other in self._devices}

    def start(self, host, *arguments):
        """Run Python on a host, which has a temporary folder of its own."""
        own = self.folder / f"host-{host}"
        own.mkdir(exist_ok=True)
        paths = os.pathsep.join(map(os.path.abspath, [ROOT, *sys.path]))
        env = os.environ | {"TMPDIR": str(own), "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        command = ["ip", "netns", "exec", f"{self._name}-{host}", sys.executable, *arguments]
        with (own / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=own, env=env, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def run(self, pipeline, **options):
        """Start a client, and return what waits for its result or raises its error."""
        path = self.folder / f"{uuid.uuid4().hex}.pickle"
        path.write_bytes(cloudpickle.dumps((pipeline, options)))
        process = self.start(SCHEDULER, "-m", __name__, path)

        def result():
            assert process.wait(200) == 0, (self.folder / f"host-{SCHEDULER}/log").read_text()
            if isinstance(outcome := pickle.loads(path.read_bytes()), Exception):
                raise outcome
            return outcome

        return result

    def _make(self, host):
        name = f"{self._name}-{host}"

        def open_device():
            with open(f"/run/netns/{name}") as space:
                if ctypes.CDLL(None).setns(space.fileno(), 0):
                    raise OSError("setns failed")
            device = os.open("/dev/net/tun", os.O_RDWR)
            self._stack.callback(os.close, device)
            fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"wire", _TUN_WITHOUT_HEADERS))
            return device

        try:
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
            self._stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
            with ThreadPoolExecutor(1) as inside:
                device = inside.submit(open_device).result()
        except (OSError, subprocess.CalledProcessError) as error:
            raise NoNamespaces(error) from error
        commands = f"link set lo up\naddr add 10.9.0.{host}/24 dev wire\nlink set wire mtu 65000 up"
        subprocess.run(["ip", "-n", name, "-batch", "-"], input=commands.encode(), check=True)
        return device

    def _route(self):
        hosts, on_the_way = {device: host for host, device in self._devices.items()}, deque()
        while self._running:
            pause = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else 0.1
            for device in select.select(list(hosts), [], [], pause)[0]:
                packet = os.read(device, 1 << 16)
                target = packet[19] if packet[0] >> 4 == 4 else None
                if target in self._devices and {hosts[device], target} not in self.cut:
                    on_the_way.append((time.monotonic() + self.delay, target, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                _, target, packet = on_the_way.popleft()
                with suppress(OSError):
                    os.write(self._devices[target], packet)


@contextmanager
def cluster_of_hosts(folder):
    """Yield a scheduler's host and three workers' hosts, with Dask running on them."""
    with ExitStack() as stack:
        hosts, quiet = Hosts(folder, stack), ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        hosts.start(SCHEDULER, "-m", "dask", "scheduler", f"--host={ADDRESS}", *quiet)
        for host in WORKERS:
            options = [f"--host=10.9.0.{host}", "--nthreads=1", "--no-nanny", *quiet]
            hosts.start(host, "-m", "dask", "worker", ADDRESS, *options)
        yield hosts


def _be_the_client(path):
    from distributed import Client

    pipeline, options = pickle.loads(path.read_bytes())
    with Client(ADDRESS, timeout=120) as client:
        client.wait_for_workers(len(WORKERS), timeout=120)
        try:
            outcome = pipeline.run(client=client, device="cpu", **options)
        except Exception as error:
            outcome = error
        path.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _be_the_client(Path(sys.argv[1]))
