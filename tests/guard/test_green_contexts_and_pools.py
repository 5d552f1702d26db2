"""What the guard reports of green contexts and managed pools. `promises.py` has what it charges for them."""

import pytest

from labpod_spawner.guard.files import LIBRARY, GuardFiles, create_files

LAUNCHES = """
from promises import *
primary, (green, context) = use(), green_context()
kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, b"any"), b"spin")
{stream}
for _ in range(5):
    call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, ((10**7,), (c_uint64,)), 0)
    call(driver.cuStreamSynchronize, stream)
assert int(call(driver.cuCtxGetCurrent)) == int(current)
call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, ((10**7,), (c_uint64,)), 0)
call(driver.cuGreenCtxDestroy, green)
use()
call(driver.cuCtxSynchronize)  # The simulator would end it here if the guard had kept a dead event.
print("done", flush=True)
input()
"""
STREAMS = {
    "current": "current, stream = context, 0; call(driver.cuCtxSetCurrent, context)",
    "only its stream": "current, stream = primary, call(driver.cuGreenCtxStreamCreate, green, 1, 0)",
}


def slot_after(machine, code):
    """The program's entry in the ledger of a share whose launches are all watched, as beside a busy neighbour."""
    folder = machine.folder / "guard"
    create_files(folder, 4096, machine.folder / "card")
    files = GuardFiles(folder)
    files.write_deadlines(paced_until_ns=2**63, held_until_ns=0)
    files.write_rank(contended_until_ns=2**63, rank=0)
    process = machine.popen("-c", code, LD_PRELOAD=str(folder / LIBRARY))
    assert process.stdout.readline() == "done\n", process.communicate("\n")
    return files.read().slots[0]


@pytest.mark.parametrize("stream", STREAMS)
def test_work_in_a_green_context_counts_towards_the_share(simulate, stream):
    assert slot_after(simulate(), LAUNCHES.format(stream=STREAMS[stream])).finished >= 5


def test_a_managed_pool_is_reported_as_memory_that_nvml_does_not_show(simulate):
    code = """
from gpu import *
use()
pool = call(driver.cuMemGetMemPool, driver.CUmemLocation(), driver.CUmemAllocationType(2))
call(driver.cuMemAllocFromPoolAsync, 64 * MB, pool, 0)
print("done", flush=True)
input()
"""
    slot = slot_after(simulate(), code)
    assert slot.managed_bytes == slot.allocated_bytes == 64 * 2**20
