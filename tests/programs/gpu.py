"""Uses the GPU through NVIDIA's own cuda-bindings. It runs in workspaces and in plain processes."""

import ctypes
import os
import sys
import time
import uuid

from cuda.bindings import driver

MB = 2**20


class CudaError(Exception):
    pass


def call(function, *arguments):
    result, *values = function(*arguments)
    if result != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(result.name)
    return values[0] if len(values) == 1 else values


def outcome(function, *arguments):
    return function(*arguments)[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def uuids():
    """Without their GPU- or MIG- prefix, which CUDA does not give."""
    try:
        call(driver.cuInit, 0)
    except (CudaError, RuntimeError):
        return []
    devices = range(call(driver.cuDeviceGetCount))
    return [str(uuid.UUID(bytes=call(driver.cuDeviceGetUuid, each).bytes)) for each in devices]


def use(device=0):
    call(driver.cuInit, 0)
    context = call(driver.cuDevicePrimaryCtxRetain, device)
    call(driver.cuCtxSetCurrent, context)
    return context


def allocate(size_mb):
    return call(driver.cuMemAlloc, size_mb * MB)


def take_unannounced(size_mb):
    """A module's array takes memory with no call that the guard could refuse."""
    return call(driver.cuModuleLoadData, b".global .b8 table[%d];\0" % (size_mb * MB))


def keep_busy():
    """One kernel of a second after another, for ever."""
    kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, b"any"), b"spin")
    while True:
        call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, ((10**9,), (ctypes.c_uint64,)), 0)
        call(driver.cuCtxSynchronize)


def fork_a_worker():
    """It only sleeps, as a DataLoader's worker may. Its pid is printed."""
    if (child := os.fork()) == 0:
        time.sleep(300)
        os._exit(0)
    print(child, flush=True)


def free_and_total_mb():
    return [amount // MB for amount in call(driver.cuMemGetInfo)]


if __name__ == "__main__":
    # gpu.py MB [DEVICE] holds that much until its input closes.
    use(int(sys.argv[2]) if sys.argv[2:] else 0)
    allocate(int(sys.argv[1]))
    print("holding", flush=True)
    sys.stdin.read()
