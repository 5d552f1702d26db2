"""What `doctor` runs in place of the server: it looks around its container, and serves what it found as JSON.

It runs on the image's own Python, 3.8 or newer, so it uses only the standard library.
"""

from __future__ import annotations

import ctypes
import http.client
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import urlsplit

MB = 2**20
# If doctor is killed, its container ends by itself.
LIFETIME_S = 180
SSHD_MODULE = "/run/labpod/jupyter/labpod_server/sshd.py"
# `torch.cuda.get_arch_list()` gives this too, but only where there is a GPU.
ASK_PYTORCH = """
import importlib.util, json
if importlib.util.find_spec("torch"):
    import torch
    built_for = (torch.version.cuda and torch._C._cuda_getArchFlags() or "").split()
    print(json.dumps({"version": torch.__version__, "cuda": torch.version.cuda, "built_for": built_for}))
"""


def server(command: str) -> dict[str, Any]:
    """Returns whether the server's command is missing or fails, and otherwise its version if it is JupyterHub's."""
    if shutil.which(command) is None:
        return {"missing": True}
    if os.path.basename(command) != "jupyterhub-singleuser":
        return {}
    done = subprocess.run([command, "--version"], capture_output=True, text=True)
    if done.returncode:
        return {"error": done.stderr.strip().rpartition("\n")[2]}
    return {
        "version": done.stdout.strip(),
        "has_lab": shutil.which("jupyter-lab") is not None,
        "ssh_lacks": runpy.run_path(SSHD_MODULE)["lacks"](),
    }


def pytorch() -> dict[str, Any] | None:
    """Returns what the image's PyTorch was built for, or why it does not load, or None if there is none."""
    done = subprocess.run([sys.executable, "-c", ASK_PYTORCH], capture_output=True, text=True)
    if done.returncode:
        return {"error": done.stderr.strip().rpartition("\n")[2]}
    if not done.stdout.strip():
        return None
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return {**json.loads(done.stdout.splitlines()[-1]), "has_compiler": has_compiler}


def hub_problem(url: str) -> str | None:
    """Returns why the Hub's API does not answer at this URL, or None if it does."""
    try:
        parts = urlsplit(url)
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        with closing(connect(parts.netloc, timeout=5)) as connection:
            connection.request("GET", parts.path)
            if (answer := connection.getresponse()).status != 200:
                return answer.reason
            return None if "version" in json.load(answer) else "something else answers there"
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(error)


def gpus() -> dict[str, Any]:
    """Returns the memory of each device that CUDA sees, or the error if it cannot write to the first."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"memory_mb": [], "error": str(error)}
    count, device, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    if code := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return {"memory_mb": [], "error": f"cuInit failed with error {code}"}
    found = []
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), index)
        cuda.cuDeviceTotalMem_v2(ctypes.byref(total), device)
        found.append(total.value // MB)
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuDeviceGet(ctypes.byref(device), 0)
    if code := (
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(MB))
        or cuda.cuMemsetD8_v2(block, 1, ctypes.c_size_t(MB))
        or cuda.cuCtxSynchronize()
    ):
        return {"memory_mb": [], "error": f"writing to it failed with error {code}"}
    return {"memory_mb": found}


def compute() -> dict[str, Any]:
    """Returns `gpus` from a new process, which goes on holding them. This one must stay free of CUDA."""
    reading, writing = os.pipe()
    if not os.fork():
        try:
            os.write(writing, json.dumps(found := gpus()).encode())
            time.sleep(LIFETIME_S * bool(found["memory_mb"]))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb", buffering=0) as said:
        return dict(json.loads(said.read(2**16) or '{"memory_mb": [], "error": "it crashed"}'))


def main(port: str, command: str = "") -> None:
    """Looks around once, and serves the result on the port until LIFETIME_S is over. /compute calls that."""
    signal.alarm(LIFETIME_S)
    found: dict[str, Any] = {"gpus": compute(), "shm_mb": shutil.disk_usage("/dev/shm").total // MB}
    if command:
        found["server"] = server(command)
        found["pytorch"] = pytorch()
        if url := os.environ.get("JUPYTERHUB_API_URL"):
            found["hub_problem"] = hub_problem(url)
    with suppress(OSError), open("/proc/self/attr/current") as label:
        found["label"] = label.read().strip("\0\n")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(compute() if self.path == "/compute" else found).encode())

    HTTPServer(("", int(port)), Handler).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
