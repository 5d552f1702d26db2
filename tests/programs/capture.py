"""Captures graphs while this thread's and another's launches are under way, and prints how the captures ended."""

import ctypes
import threading
import time

from gpu import MB, call, driver, outcome, use

context = use()
kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, b"any"), b"spin")
capturing, beside = (call(driver.cuStreamCreate, 1) for _ in range(2))
done = threading.Event()


def launch(stream, length_ns):
    call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, ((length_ns,), (ctypes.c_uint64,)), 0)


def keep_launching():
    call(driver.cuCtxSetCurrent, context)
    while not done.wait(0.001):
        launch(beside, 1_000_000)


thread = threading.Thread(target=keep_launching)
thread.start()
endings = set()
for _ in range(10):
    launch(capturing, 20_000_000)
    call(driver.cuStreamBeginCapture, capturing, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    for _ in range(10):
        launch(capturing, 1_000_000)
        call(driver.cuMemFreeAsync, call(driver.cuMemAllocAsync, MB, capturing), capturing)
        time.sleep(0.002)
    endings.add(outcome(driver.cuStreamEndCapture, capturing))
done.set()
thread.join()
print(*endings)
