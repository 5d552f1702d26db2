"""The guard's C, against NVIDIA's own header and library, and under sanitizers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from labpod_spawner.cli.selftest.rig import Shares
from labpod_spawner.guard import build, files
from labpod_spawner.guard.gate import Gate
from labpod_spawner.simulator import build as simulator

from ..conftest import lacks, real_packages
from ..native import compile_for_aarch64, compile_program
from ..stack.harness import wait_for
from ..unhooked import UNHOOKED

GUARD = build.HERE / f"libguard-{platform.machine()}.so"
NVIDIAS = Path(sys.prefix, "nvidia")
CAP_MB = 4096
ALL_BACK = f"{files.CONTEXT_ESTIMATE_MB * 2**20} of {CAP_MB * 2**20} bytes are taken\n"


def exports(library):
    listed = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r" T (cu\w+)", listed))


def hooks():
    return exports(GUARD) | {"cuInit"}


def find(name, what):
    return next(NVIDIAS.rglob(name), None) or lacks(what)


def test_every_call_in_cuda_h_that_allocates_or_launches_is_hooked_or_has_a_reason():
    folder = find("cuda.h", "NVIDIA's cuda.h").parent
    # In this mode the header declares every version and _ptsz twin under its exported name.
    command = ["cc", "-E", "-P", "-D__CUDA_API_VERSION_INTERNAL", folder / "cuda.h"]
    declared = set(re.findall(r"CUresult\s+(cu\w+)\s*\(", subprocess.check_output(command, text=True)))
    suspects = {
        name
        for name in declared
        if re.search("Alloc|Create|Launch|Load|Retain|Instantiate|AddNode|Import|Upload|Open|SetLimit", name)
    }
    hooked = hooks()
    assert len(suspects) > 80
    assert [
        name for name in sorted(suspects - hooked) if not any(fnmatchcase(name, each) for each in UNHOOKED)
    ] == []
    assert [each for each in UNHOOKED if not any(fnmatchcase(name, each) for name in suspects - hooked)] == []
    assert hooked - declared == set()


def test_the_simulator_has_every_call_that_the_guard_hooks():
    assert hooks() - exports(simulator.built_driver() / simulator.CUDA) == set()


RESOLVE = """
import ctypes, re, sys
from ctypes import byref, c_uint64, c_void_p
cuda, library = ctypes.CDLL(sys.argv[1]), (ctypes.c_char_p * 4)()
for name in sys.argv[3:]:
    found, ours = c_void_p(), ctypes.cast(cuda[name], c_void_p).value
    ctypes.CDLL(None).dladdr(c_void_p(ours), library)
    base, flags = re.sub("_v[0-9]|_ptsz", "", name).encode(), c_uint64(2 if "_ptsz" in name else 1)
    def gives_ours(lookup, *more):
        versions = (2000, 3020, 4000, 7000, 11030, 11040, 12000, 12020, 12050, 13000)
        return any(lookup(base, byref(found), v, flags, *more) == 0 and found.value == ours for v in versions)
    by_proc_address = gives_ours(cuda.cuGetProcAddress_v2, None) and gives_ours(cuda.cuGetProcAddress)
    if not (by_proc_address and library[0].decode() == sys.argv[2]):
        print(name)
"""


def test_with_nvidias_own_libcuda_every_hooked_entry_point_resolves_to_the_guard():
    real = find("libcuda.so.1", "NVIDIA's libcuda, from conda-forge's cuda-compat")
    shared = sorted(hooks() & exports(real))
    assert hooks() - set(shared) <= {"cuGraphAddNode_v3"}  # It is newer than this driver.
    with Shares("0", [100], CAP_MB) as shares:
        guard = shares.environments[0]["LD_PRELOAD"]

        def missed(**environment):
            command = [sys.executable, "-c", RESOLVE, real, guard, *shared]
            return subprocess.check_output(command, env={**os.environ, **environment}, text=True).split()

        assert missed(LD_PRELOAD=guard) == []
        assert missed() == shared


@pytest.mark.slow
def test_taichi_which_loads_itself_with_deep_binding_asks_for_a_gpu_on_demand(tmp_path):
    """It needs calls that the simulator lacks. NVIDIA's own libcuda has them, and then finds no card."""
    (tmp_path / "libcuda.so").symlink_to(find("libcuda.so.1", "NVIDIA's libcuda"))
    files.create_folder(folder := tmp_path / "guard", tmp_path / "cards", [], files.Promise(1, CAP_MB))
    paths = {"LD_PRELOAD": folder / files.LIBRARY, "LD_LIBRARY_PATH": tmp_path, "HOME": tmp_path}
    environment = {**paths, "PYTHONPATH": real_packages("taichi"), "TI_SKIP_VERSION_CHECK": "ON"}
    program = subprocess.Popen(
        [sys.executable, "-c", "import taichi; taichi.init(taichi.cuda)"], env=environment
    )
    try:
        wait_for(lambda: Gate(folder).is_waited_for() or program.poll() is not None)
        assert program.poll() is None
    finally:
        program.kill(), program.wait()


def stress(machine, command, library=None, variable="LD_PRELOAD", before=""):
    """With a neighbour, so that launches are paced."""
    with Shares("0", [50, 50], CAP_MB) as shares:
        guard = shares.environments[0]["LD_PRELOAD"]
        if library:
            shutil.copy(library, guard)
        environment = {**os.environ, **machine.environment, variable: before + guard}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.stderr, done.stdout, done.returncode) == ("", ALL_BACK, 0), done.stderr


def test_a_thousand_random_kills_leak_no_byte(simulate, tmp_path):
    stress(simulate(), [compile_program("stress.c", tmp_path / "stress"), "1000"])


@pytest.mark.parametrize(
    ("sanitizers", "runtime"), [("address,undefined", "libasan.so"), ("thread", "libtsan.so")]
)
def test_threads_pass_the_sanitizers(simulate, tmp_path, sanitizers, runtime, monkeypatch):
    flags, library = (
        [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-O0", "-g"],
        tmp_path / "guard.so",
    )
    subprocess.run(["cc", *build.FLAGS, *flags, *build.SOURCES, "-o", library], check=True)
    program = compile_program("stress.c", tmp_path / "stress", *flags)
    preload = subprocess.check_output(["cc", f"-print-file-name={runtime}"], text=True).strip()
    # The simulator keeps dead handles on purpose, to catch their use.
    (tmp_path / "leaks").write_text("leak:libcuda.so\n")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={tmp_path}/leaks:print_suppressions=0")
    # Its one lock would order all our threads, and so hide their races.
    (tmp_path / "races").write_text("called_from_lib:libcuda.so.1\n")
    monkeypatch.setenv("TSAN_OPTIONS", f"suppressions={tmp_path}/races")
    stress(simulate(), [program], library, before=f"{preload} ")


def test_the_aarch64_build_passes_under_qemu(simulate):
    machine = simulate()
    program = compile_for_aarch64(machine.folder / "arm")
    for name in "state", "dev":
        (machine.folder / "arm" / name).symlink_to(f"../{name}")
    qemu = [shutil.which("qemu-aarch64") or lacks("QEMU"), "-L", "/usr/aarch64-linux-gnu"]
    command = [*qemu, "-E", f"LD_LIBRARY_PATH={program.parent}", program]
    stress(
        machine, command, build.HERE / "libguard-aarch64.so", variable="QEMU_SET_ENV", before="LD_PRELOAD="
    )
    folder = machine.folder / "guard"
    files.create_folder(folder, machine.folder / "cards", [], files.Promise(1, CAP_MB))
    shutil.copy(build.HERE / "libguard-on-demand-aarch64.so", folder / files.LIBRARY)
    asks = [*command[:-1], "-E", f"LD_PRELOAD={folder / files.LIBRARY}", program.with_name("asks_nvml")]
    assert subprocess.check_output(asks, text=True).strip() == machine.devices[0].name
    for node in machine.folder.glob("dev/nvidia[0-9]*"):
        node.unlink()
    assert subprocess.check_output(asks, text=True).strip() == "GPU on demand"
