import asyncio
import time

from labpod_spawner.hub.runtime import STARTS_APART_S, Runtime

from ..scheduling.lab import Clock, Lab


async def test_starts_that_come_together_go_one_by_one_in_their_order(tmp_path):
    lab = Lab(tmp_path, Clock())
    runtime, began, waited_s = Runtime(lab.hub.allocator), time.monotonic(), {}

    async def start(number):
        await runtime.turn_to_start()
        waited_s[number] = time.monotonic() - began

    starts = [asyncio.create_task(start(number)) for number in range(5)]
    await asyncio.sleep(0)
    starts.pop(1).cancel()
    await asyncio.gather(*starts)
    lab.close()
    assert list(waited_s) == [0, 2, 3, 4]
    assert all(each >= place * STARTS_APART_S * 0.99 for place, each in enumerate(waited_s.values()))
