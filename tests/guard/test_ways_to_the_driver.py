"""However a program finds the driver, it finds just the same under the guard, and is capped."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from labpod_spawner.cli.selftest.rig import Shares
from labpod_spawner.guard.files import LIBRARY, Promise, create_folder
from labpod_spawner.guard.gate import Gate
from labpod_spawner.simulator.build import CUDA, NVML, built_driver

from ..conftest import Simulated
from ..native import compile_program
from ..stack.harness import PROGRAMS, wait_for

CAP_MB = 4096
UNCAPPED, CAPPED = "small 0, large 0", "small 0, large 2"
# It loads libraries as Python loads its extensions, with a * for all to see, or with a ^ as Taichi does.
# The last one reports.
LOAD = """
import ctypes, os, sys
try:
    for name in sys.argv[1].split():
        library = ctypes.CDLL(name.lstrip("*^"), ("*" in name) * os.RTLD_GLOBAL | ("^" in name) * os.RTLD_DEEPBIND)
except OSError:
    sys.exit(print("cannot load"))
library.report(ctypes.create_string_buffer(sys.argv[2].encode()))
"""
# The libraries to load, and how the last is to look. Only `elsewhere/` is never on the loader's path.
WAYS = {
    "linked": ("linked.so", ""),
    "linked, and loaded for all to see": ("*linked.so", ""),
    "a stub in another library": ("stubbed.so", ""),
    "a stub for all to see": ("*stubbed.so", ""),
    "a stub in the same library": ("own_stub.so", ""),
    "a stub, with the driver loaded already": ("libcuda.so.1 stubbed.so", ""),
    "a weak symbol, or else dlopen": ("weak.so", "libcuda.so.1"),
    "a weak symbol that the driver fills": ("*libcuda.so.1 weak.so", ""),
    "a profiler in between": ("profiled.so", ""),
    "a profiler for all to see": ("*profiled.so", ""),
    "dlopen by name": ("finder.so", "libcuda.so.1"),
    "dlopen by another name": ("finder.so", "libcuda.so"),
    "dlopen by path": ("finder.so", "elsewhere/libcuda.so.1"),
    "dlopen after a driver that fails": ("finder.so", "./toolkit.so libcuda.so.1"),
    "dlmopen": ("finder.so", "+libcuda.so.1"),
    "RTLD_DEFAULT": ("*libcuda.so.1 finder.so", "default"),
    "RTLD_DEFAULT, or else dlopen": ("finder.so", "default libcuda.so.1"),
    "RTLD_DEFAULT, which misses a local driver": ("libcuda.so.1 finder.so", "default program libcuda.so.1"),
    "RTLD_DEFAULT, in a group with the driver": ("group.so", "default"),
    "RTLD_NEXT": ("group.so", "next"),
    "the program's own handle": ("*libcuda.so.1 finder.so", "program"),
    "RTLD_DEEPBIND, and dlopen": ("^finder.so", "libcuda.so.1"),
    "RTLD_DEEPBIND, and linked": ("^./linked.so", ""),
    "RTLD_DEEPBIND, and linked with read-only slots": ("^hardened.so", ""),
    "RTLD_DEEPBIND, in a group with the driver": ("^group.so", "default"),
    "RTLD_DEEPBIND, and a stub in another library": ("^stubbed.so", ""),
    "RTLD_DEEPBIND, before other libraries": ("^finder.so ^stub.so libm.so.6 finder.so", "libcuda.so.1"),
    "RTLD_DEEPBIND, for the driver itself": ("^libcuda.so.1 finder.so", "libcuda.so.1"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    machine = Simulated(folder / "elsewhere", "workstation")
    (machine.folder / "libcuda.so").symlink_to(CUDA)

    def build(name, source, *flags):
        flags = "-shared", "-fPIC", "-Wno-unused-parameter", f"-L{folder}", "-Wl,--no-as-needed", *flags
        compile_program(source, folder / name, *flags, driver=None)

    driver, bound = built_driver() / CUDA, "-DBINDING=extern"
    build("stub.so", "driver_stub.c", "-DLOADS")
    build("profiler.so", "driver_stub.c", "-DTRACES")
    build("toolkit.so", "driver_stub.c", f"-Wl,-soname,{CUDA}")
    build("finder.so", "finder.c")
    build("group.so", "no_netlink.c", "-l:finder.so", driver)
    build("linked.so", "finder.c", bound, driver)
    build("hardened.so", "finder.c", bound, "-fno-plt", "-Wl,-z,now,-z,relro", driver)
    build("seeker.so", "finder.c", f"-Wl,-rpath,{folder}/elsewhere")
    build("stubbed.so", "finder.c", bound, "-l:stub.so")
    build("own_stub.so", "finder.c", bound, "-DLOADS", PROGRAMS / "driver_stub.c")
    build("profiled.so", "finder.c", bound, "-l:profiler.so", driver)
    build("weak.so", "finder.c", "-DBINDING=__attribute__((weak))")
    return folder


@pytest.fixture(scope="module")
def guard():
    with Shares("0", [100], CAP_MB) as shares:
        yield shares.environments[0]


def run(folder, *arguments, on_path=True, **environment):
    path = f"{folder}:{folder}/elsewhere" if on_path else str(folder)
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", *arguments],
        cwd=folder,
        env={**os.environ, "LD_LIBRARY_PATH": path, "DRIVER": CUDA, **environment},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("way", WAYS)
def test_a_program_finds_the_driver_and_is_capped(folder, guard, way):
    bare = run(folder, LOAD, *WAYS[way])
    assert bare.endswith(UNCAPPED)
    assert run(folder, LOAD, *WAYS[way], **guard) == bare.replace(UNCAPPED, CAPPED)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "a weak symbol, or else dlopen"])
def test_on_demand_a_program_asks_for_the_gpu_and_is_then_capped(folder, tmp_path, way):
    create_folder(tmp_path / "guard", tmp_path / "cards", ["card"], Promise(1, CAP_MB))
    gate = Gate(tmp_path / "guard")
    with ThreadPoolExecutor() as threads:
        said = threads.submit(run, folder, LOAD, *WAYS[way], LD_PRELOAD=str(tmp_path / "guard" / LIBRARY))
        wait_for(lambda: gate.is_waited_for() or said.done(), every_s=0.005)
        had_waited = gate.is_waited_for()
        gate.set_share(CAP_MB, "card", None)
        gate.open()
    assert had_waited
    assert said.result().endswith(CAPPED)


def test_on_demand_a_program_with_only_weak_references_is_told_why_it_gets_no_gpu(folder, tmp_path):
    create_folder(tmp_path / "guard", tmp_path / "cards", [], Promise(1, CAP_MB))
    code = "import os; os.dup2(1, 2)" + LOAD
    said = run(folder, code, "weak.so", "libcuda.so.1", LD_PRELOAD=str(tmp_path / "guard" / LIBRARY))
    assert "weak reference" in said
    assert said.endswith("error 500")


@pytest.mark.parametrize("way", [way for way in WAYS if "path" not in way])
def test_with_no_driver_a_program_sees_none(folder, guard, way):
    bare = run(folder, LOAD, *WAYS[way], on_path=False)
    assert "small" not in bare
    assert run(folder, LOAD, *WAYS[way], on_path=False, **guard) == bare


def test_a_stub_may_load_a_driver_that_the_loader_would_not_find(folder, guard):
    private = {"on_path": False, "DRIVER": "elsewhere/libcuda.so.1"}
    assert run(folder, LOAD, "stubbed.so", "", **private) == UNCAPPED
    assert run(folder, LOAD, "stubbed.so", "", **private, **guard) == CAPPED


@pytest.mark.parametrize("library", ["seeker.so", "^seeker.so"])
def test_dlopen_still_searches_the_folders_that_its_caller_names(folder, guard, library):
    assert run(folder, LOAD, library, CUDA, on_path=False) == UNCAPPED
    assert run(folder, LOAD, library, CUDA, on_path=False, **guard) == CAPPED


def test_a_weak_reference_that_only_the_guard_fills_loads_the_driver_or_says_not_found(folder, guard):
    code = "import ctypes; print(ctypes.CDLL('finder.so').ask_weakly())"
    assert run(folder, code) == "-1"
    assert run(folder, code, **guard) == "0"
    assert run(folder, code, on_path=False, **guard) == "500"


@pytest.mark.parametrize("handle", ["None", "ctypes.c_void_p(library._handle)"])
def test_nvml_is_found_as_with_no_guard_and_shows_the_cap_when_asked(folder, guard, handle):
    code = f"""
import ctypes
process, card, memory = ctypes.CDLL(None), ctypes.c_void_p(), (ctypes.c_uint64 * 3)()
process.dlsym.restype = ctypes.CFUNCTYPE(ctypes.c_int)
print(bool(process.dlsym(None, b"nvmlDeviceGetMemoryInfo")))
library = ctypes.CDLL({NVML!r}, ctypes.RTLD_GLOBAL)
library.nvmlInit_v2(), library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(card))
print(process.dlsym({handle}, b"nvmlDeviceGetMemoryInfo")(card, memory), memory[0] >> 20)
"""
    assert run(folder, code, **guard) == run(folder, code) == "False\n0 24564"
    assert run(folder, code, **guard, LABPOD_NVML_SHOWS_CAP="1") == f"False\n0 {CAP_MB}"
