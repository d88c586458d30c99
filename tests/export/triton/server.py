"""A real Triton server on 127.0.0.1, from the environment that `make triton` prepares."""

import http.client
import json
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_PATIENCE = 120


class Server:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None):
        """Return the status and the content of the answer to a GET, or with a body a POST."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def infer(self, body):
        """Return the one output of the model called `model`."""
        status, content = self.ask("/v2/models/model/infer", body)
        assert status == 200, content
        (output,) = json.loads(content)["outputs"]
        return output


@contextmanager
def serving(environment, repository, scratch):
    packages = environment / f"lib/python{_VERSION}/site-packages"
    triton, backends = packages / "pytriton/tritonserver", scratch / "backends"
    shutil.copytree(Path(__file__).parent / "backends", backends)
    shutil.copytree(triton / "backends/python", backends / "python")
    stub = triton / f"python_backend_stubs/{_VERSION}/triton_python_backend_stub"
    shutil.copy(stub, backends / "python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    command = [
        triton / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backends}",
        "--http-address=127.0.0.1",
        f"--http-port={server.port}",
        "--exit-timeout-secs=5",
        *(f"--allow-{own}=false" for own in ("grpc", "metrics", "sagemaker", "vertex-ai")),
    ]
    variables = {
        "PATH": f"{environment}/bin:/usr/bin:/bin",  # The stub takes the first Python here.
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{packages}/nvidia_pytriton.libs",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    log = scratch / "triton.log"
    with (
        log.open("wb") as stream,
        subprocess.Popen(command, env=variables, stdout=stream, stderr=stream) as process,
    ):
        try:
            if not _becomes_ready(server, process):
                pytest.fail(f"Triton did not start:\n{log.read_text(errors='replace')[-6000:]}")
            yield server
        finally:
            process.terminate()


def _becomes_ready(server, process):
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError):
            if server.ask("/v2/health/ready")[0] == 200:
                return True
        time.sleep(0.1)
    return False
