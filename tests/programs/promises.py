"""The cap's promises, for a workspace with CAP_MB. promises.py NAME fails unless that one holds.

Each ends by measuring the room that is left, so each fails where there is no guard.
"""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_uint64, c_void_p

import gpu
from gpu import MB, CudaError, allocate, call, driver, outcome, use

CAP_MB = 4096
# A context counts as 400 MB until it is measured, and as 200 MB after.
CONTEXT_MB = (200, 400)
STEP_MB = 32


def fill(take):
    held = []
    try:
        while len(held) * STEP_MB <= CAP_MB:
            held.append(take())
    except CudaError as error:
        assert str(error) == "CUDA_ERROR_OUT_OF_MEMORY"  # noqa: PT017
    return held


def check_room(room_mb, taken_mb=0, contexts=1):
    most, least = (CAP_MB - taken_mb - contexts * each for each in CONTEXT_MB)
    assert least - STEP_MB <= room_mb <= most, f"room for {room_mb} MB, not {least} to {most}"


def expect_room(taken_mb=0, contexts=1):
    held = fill(lambda: allocate(STEP_MB))
    for block in held:
        call(driver.cuMemFree, block)
    check_room(len(held) * STEP_MB, taken_mb, contexts)


def holder(size_mb, prefix=()):
    process = subprocess.Popen(
        [*prefix, sys.executable, gpu.__file__, str(size_mb)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert process.stdout.readline() == b"holding\n"
    return process


def on_device(properties, type_field="type"):
    setattr(properties, type_field, driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties


def new_pool():
    return call(driver.cuMemPoolCreate, on_device(driver.CUmemPoolProps(), "allocType"))


def shape(kind, **sides):
    description = kind()
    for name, value in {
        "Format": driver.CUarray_format.CU_AD_FORMAT_FLOAT,
        "NumChannels": 4,
        **sides,
    }.items():
        setattr(description, name, value)
    return description


def graph_that_allocates(size_mb):
    node, graph = driver.CUDA_MEM_ALLOC_NODE_PARAMS(), call(driver.cuGraphCreate, 0)
    on_device(node.poolProps, "allocType")
    node.bytesize = size_mb * MB
    call(driver.cuGraphAddMemAllocNode, graph, None, 0, node)
    return call(driver.cuGraphInstantiate, graph, 0), int(node.dptr)


def every_family_stops_at_the_cap_and_goes_on_after_a_free():
    use()
    size, pool = STEP_MB * MB, new_pool()
    flat = shape(driver.CUDA_ARRAY_DESCRIPTOR, Width=2048, Height=1024)
    solid = shape(driver.CUDA_ARRAY3D_DESCRIPTOR, Width=128, Height=128, Depth=128)
    # Its two levels come to 32 MB.
    mipmap = shape(driver.CUDA_ARRAY3D_DESCRIPTOR, Width=2048, Height=818)

    def in_a_graph():
        graph, address = graph_that_allocates(STEP_MB)
        call(driver.cuGraphLaunch, graph, 0)
        return address

    def free_async(address):
        return driver.cuMemFreeAsync(address, 0)

    for take, give_back in (
        (lambda: allocate(STEP_MB), driver.cuMemFree),
        (lambda: call(driver.cuMemAllocPitch, 8000, 4096, 4)[0], driver.cuMemFree),
        (lambda: call(driver.cuMemAllocManaged, size, 1), driver.cuMemFree),
        (lambda: call(driver.cuMemAllocAsync, size, 0), free_async),
        (lambda: call(driver.cuMemAllocFromPoolAsync, size, pool, 0), free_async),
        (
            lambda: call(driver.cuMemCreate, size, on_device(driver.CUmemAllocationProp()), 0),
            driver.cuMemRelease,
        ),
        (lambda: call(driver.cuArrayCreate, flat), driver.cuArrayDestroy),
        (lambda: call(driver.cuArray3DCreate, solid), driver.cuArrayDestroy),
        (lambda: call(driver.cuMipmappedArrayCreate, mipmap, 2), driver.cuMipmappedArrayDestroy),
        (in_a_graph, driver.cuMemFree),
    ):
        held = fill(take)
        check_room(len(held) * STEP_MB)
        call(give_back, held.pop())
        for each in (*held, take()):
            call(give_back, each)
    assert outcome(driver.cuMemAlloc, 2**64 - 1) == "OUT_OF_MEMORY"
    expect_room()


def one_cap_covers_every_process_until_it_exits_or_is_killed():
    use()
    leaving, killed = holder(1000), holder(1000)
    expect_room(2000, contexts=3)
    leaving.communicate()
    expect_room(1000, contexts=2)
    killed.kill()
    killed.wait()
    expect_room()


def the_driver_reports_the_cap():
    use()
    allocate(1000)
    free_mb, total_mb = gpu.free_and_total_mb()
    assert total_mb == call(driver.cuDeviceTotalMem, 0) // MB == CAP_MB
    check_room(free_mb, 1000)
    assert ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(None, None) == 0

    import pynvml

    pynvml.nvmlInit()
    assert pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total == 81920 * MB


def contexts_are_charged_and_free_their_memory_when_they_end():
    use()
    other = call(driver.cuCtxCreate, None, 0, 0)
    allocate(1000)
    expect_room(1000, contexts=2)
    call(driver.cuCtxDestroy, other)
    allocate(2000)
    call(driver.cuDevicePrimaryCtxReset, 0)
    use()
    allocate(500)
    call(driver.cuDevicePrimaryCtxRelease, 0)
    expect_room(500)
    call(driver.cuDevicePrimaryCtxRelease, 0)
    use()
    expect_room()
    fill(lambda: allocate(STEP_MB))
    assert outcome(driver.cuCtxCreate, None, 0, 0) == "OUT_OF_MEMORY"


def virtual_memory_counts_until_it_is_both_released_and_unmapped():
    use()
    size = 512 * MB
    address = int(call(driver.cuMemAddressReserve, 2 * size, 0, 0, 0))
    for offset in (0, size):
        handle = call(driver.cuMemCreate, size, on_device(driver.CUmemAllocationProp()), 0)
        call(driver.cuMemMap, address + offset, size, 0, handle, 0)
        call(driver.cuMemRelease, handle)
    retained = call(driver.cuMemRetainAllocationHandle, address)
    call(driver.cuDevicePrimaryCtxReset, 0)
    use()
    expect_room(1024)
    call(driver.cuMemUnmap, address, 2 * size)
    expect_room(512)
    call(driver.cuMemRelease, retained)
    expect_room()


def a_pool_counts_for_what_it_keeps():
    use()
    pool = new_pool()
    keep_all = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, driver.cuuint64_t(2**64 - 1)
    call(driver.cuMemPoolSetAttribute, pool, *keep_all)
    call(driver.cuMemFreeAsync, call(driver.cuMemAllocFromPoolAsync, 1024 * MB, pool, 0), 0)
    call(driver.cuCtxSynchronize)
    check_room(gpu.free_and_total_mb()[0], 1024)
    expect_room()  # Under pressure it gives that up, as on a full card.

    left_behind = call(driver.cuMemAllocFromPoolAsync, 1024 * MB, pool, 0)
    call(driver.cuMemPoolDestroy, pool)
    expect_room(1024)
    call(driver.cuMemFree, left_behind)
    expect_room()


def green_context():
    """It, and the same as a CUcontext."""
    call(driver.cuInit, 0)
    processors = call(driver.cuDeviceGetDevResource, 0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    green = call(driver.cuGreenCtxCreate, call(driver.cuDevResourceGenerateDesc, [processors], 1), 0, 1)
    return green, call(driver.cuCtxFromGreenCtx, green)


def a_green_context_is_charged_as_the_primary_one_whose_memory_it_uses():
    green, context = green_context()
    call(driver.cuCtxSetCurrent, context)
    allocate(1000)
    expect_room(1000)
    call(driver.cuGreenCtxDestroy, green)  # The primary context ends with it.
    green, context = green_context()
    call(driver.cuCtxSetCurrent, context)
    expect_room()
    allocate(1000)
    use()
    call(driver.cuGreenCtxDestroy, green)
    expect_room(1000)
    call(driver.cuDevicePrimaryCtxReset, 0)
    use()
    expect_room()


def pools_of_host_memory_are_not_charged_unless_it_is_managed():
    use()
    kinds, properties = driver.CUmemAllocationType, driver.CUmemPoolProps()
    pinned, managed = kinds.CU_MEM_ALLOCATION_TYPE_PINNED, kinds.CU_MEM_ALLOCATION_TYPE_MANAGED
    places, past_cap = driver.CUmemLocationType, 2 * CAP_MB * MB
    for get, place in (
        (driver.cuMemGetDefaultMemPool, places.CU_MEM_LOCATION_TYPE_HOST),
        (driver.cuMemGetMemPool, places.CU_MEM_LOCATION_TYPE_HOST_NUMA),
    ):
        properties.location.type, properties.allocType = place, managed
        call(driver.cuMemAllocFromPoolAsync, past_cap, call(get, properties.location, pinned), 0)
        for pool in call(get, properties.location, managed), call(driver.cuMemPoolCreate, properties):
            assert outcome(driver.cuMemAllocFromPoolAsync, past_cap, pool, 0) == "OUT_OF_MEMORY"
    expect_room()


def threads_share_the_cap():
    context = use()

    def take_all(_):
        call(driver.cuCtxSetCurrent, context)
        return len(fill(lambda: allocate(STEP_MB)))

    with ThreadPoolExecutor(8) as threads:
        check_room(sum(threads.map(take_all, range(8))) * STEP_MB)


def a_forked_child_keeps_its_parents_memory_counted_until_it_ends():
    (wake, waker), (ended, living) = os.pipe(), os.pipe()
    if (parent := os.fork()) == 0:
        use()
        allocate(2000)
        if os.fork() == 0:
            os.close(waker)
            os.read(wake, 1)  # It outlives its parent.
        os._exit(0)
    os.close(living)
    os.waitpid(parent, 0)
    use()
    expect_room(2000, contexts=2)
    os.close(waker)
    os.read(ended, 1)
    # Its other files close just after the pipe.
    while gpu.free_and_total_mb()[0] < CAP_MB - 1000:
        pass
    expect_room()


def stacks_count_and_stop_at_the_cap():
    use()
    limit, threads = driver.CUlimit.CU_LIMIT_STACK_SIZE, 108 * 2048
    allocate(2000)
    assert outcome(driver.cuCtxSetLimit, limit, 2500 * MB // threads) == "OUT_OF_MEMORY"
    module = call(driver.cuModuleLoadData, b".local .b8 stack[%d];\0" % (2500 * MB // threads))
    kernel = call(driver.cuModuleGetFunction, module, b"deep")
    assert outcome(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0) == "OUT_OF_MEMORY"
    expect_room(2000)


NVML_TOTAL = """
import pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
for memory in (pynvml.nvmlDeviceGetMemoryInfo(card, version) for version in (None, pynvml.nvmlMemory_v2)):
    print(memory.total >> 20, memory.free >> 20)
"""


def nvml_shows_the_cap_to_ollama_and_to_a_program_that_asks_but_never_to_nvidia_smi():
    use()
    allocate(1000)

    def seen_by(name, **environment):
        environment = {**os.environ, "PYTHONHOME": sys.base_prefix, **environment}
        said = subprocess.check_output([name, "-c", NVML_TOTAL], executable=sys.executable, env=environment)
        return list(map(int, said.split()))

    for seen in seen_by("/usr/bin/ollama"), seen_by("python3", LABPOD_NVML_SHOWS_CAP="1"):
        assert seen[::2] == [CAP_MB] * 2
        for free_mb in seen[1::2]:
            check_room(free_mb, 1000)
    for seen in (
        seen_by("nvidia-smi", LABPOD_NVML_SHOWS_CAP="1"),
        seen_by("ollama", LABPOD_NVML_SHOWS_CAP="0"),
    ):
        assert seen[::2] == [81920] * 2


def an_empty_environment_changes_nothing():
    use()
    # Only the way to cuda-bindings is left.
    other = holder(1000, ["env", "-i", f"PYTHONPATH={os.environ['PYTHONPATH']}"])
    expect_room(1000, contexts=2)
    other.communicate()


def every_way_to_the_driver_leads_to_the_guard():
    use()
    cuda, past_cap = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL), c_size_t((CAP_MB + 1) * MB)
    linked = subprocess.run([os.environ["LINKED_PROGRAM"], str(past_cap.value)]).returncode

    def through(lookup, name, flags, *status):
        address = c_void_p()
        assert lookup(name, byref(address), 12000, c_uint64(flags), *status) == 0
        return address.value

    addresses = [ctypes.cast(library.cuMemAlloc_v2, c_void_p).value for library in (cuda, ctypes.CDLL(None))]
    addresses.append(ctypes.cast(cuda.cuMemAllocAsync_ptsz, c_void_p).value)
    lookup_v2 = ctypes.CFUNCTYPE(ctypes.c_int)(through(cuda.cuGetProcAddress, b"cuGetProcAddress", 0))
    for name, flags in ((b"cuMemAlloc", 0), (b"cuMemAllocAsync", 0), (b"cuMemAllocAsync", 2)):
        addresses += [through(cuda.cuGetProcAddress, name, flags), through(lookup_v2, name, flags, None)]
    results = [ctypes.CFUNCTYPE(ctypes.c_int)(each)(byref(c_uint64()), past_cap, None) for each in addresses]
    assert [linked, *results] == [2] * 10, (linked, results)


PROMISES = [
    every_family_stops_at_the_cap_and_goes_on_after_a_free,
    one_cap_covers_every_process_until_it_exits_or_is_killed,
    the_driver_reports_the_cap,
    contexts_are_charged_and_free_their_memory_when_they_end,
    virtual_memory_counts_until_it_is_both_released_and_unmapped,
    a_pool_counts_for_what_it_keeps,
    a_green_context_is_charged_as_the_primary_one_whose_memory_it_uses,
    pools_of_host_memory_are_not_charged_unless_it_is_managed,
    threads_share_the_cap,
    a_forked_child_keeps_its_parents_memory_counted_until_it_ends,
    stacks_count_and_stop_at_the_cap,
    nvml_shows_the_cap_to_ollama_and_to_a_program_that_asks_but_never_to_nvidia_smi,
    an_empty_environment_changes_nothing,
    every_way_to_the_driver_leads_to_the_guard,
]

if __name__ == "__main__":
    globals()[sys.argv[1]]()
