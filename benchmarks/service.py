"""What the service costs with 50 shares in JupyterLab and 50 pages open in Chromium: scripts/bench service"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

from tests.stack.harness import CHROMIUM, Demo

from .figures import report, spread
from .history import SHARE

WORKSPACES = 50
# It holds VRAM. A line of input makes it change its use each second, and the next makes it compute.
PROGRAM = """
import ctypes, itertools, select, sys
cuda, held, context, module, kernel = ctypes.CDLL("libcuda.so.1"), *(ctypes.c_void_p() for _ in range(4))
def allocate(mb):
    assert cuda.cuMemAlloc_v2(ctypes.byref(held), ctypes.c_size_t(mb << 20)) == 0
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
allocate(1000), print(flush=True), input()
for step in itertools.count():
    cuda.cuMemFree_v2(held), allocate(2000 + step % 1000 * 2)
    if select.select([sys.stdin], [], [], 1)[0]:
        break
if input() != "compute":
    input()
cuda.cuModuleLoadData(ctypes.byref(module), b"any"), cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"spin")
length = ctypes.c_uint64(20_000_000)
while True:
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, (ctypes.c_void_p * 1)(ctypes.addressof(length)), None)
    cuda.cuCtxSynchronize()
"""


def measure(what, service, windows, window_s, target_percent):
    percents, sizes_mb = [], []
    time.sleep(10)
    for _ in range(windows):
        percents.append(service.cpu_percent(window_s))
        sizes_mb.append(service.memory_info().rss / 2**20)
    met = target_percent and max(percents) <= target_percent and max(sizes_mb) < 150
    return report(what, spread(percents, "%", 1), f"{sizes_mb[0]:.1f} to {sizes_mb[-1]:.1f} MB", met=met)


def tell(programs, line):
    for program in programs:
        print(line, file=program.stdin, flush=True)


def run(hub, browser, windows, window_s):
    users = [hub.add_user() for _ in range(WORKSPACES)]
    with ThreadPoolExecutor(4) as threads:
        cards = [found["devices"] for found in threads.map(lambda user: hub.start(user, SHARE), users)]
    programs = [hub.popen(user, "python3", "-S", "-c", PROGRAM) for user in users]
    assert all(program.stdout.readline() == "\n" for program in programs)
    pages = [hub.log_in(browser.new_page(), user) for user in users]
    for user, page in zip(users, pages, strict=True):
        page.wait_for_selector("#labpod-workspaces li")
        page.goto(f"{hub.url}/services/labpod/workspaces/{user}")
    service = psutil.Process(hub.pid("service"))
    print(f"The service is process {service.pid}", file=sys.stderr)

    yield measure("Each holds its VRAM steady", service, windows, window_s, 3)
    tell(programs, "change")
    yield measure("All 50 change their VRAM each second", service, windows, window_s, 6)
    for page in pages:
        expect(page.get_by_role("progressbar")).not_to_have_attribute("aria-valuenow", "1200")
    rivals = [program for program, card in zip(programs, cards, strict=True) if card == cards[0]][:2]
    for program in programs:
        tell([program], "compute" if program in rivals else "rest")
    yield measure("Steady, and two compete for one card", service, windows, window_s, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=60, help="of each window")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Demo(Path(folder), "eight-h100") as hub,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        met = list(run(hub, browser, options.windows, options.seconds))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
