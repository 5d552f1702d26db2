"""Prints the machine as the product reads it from NVML, once for each line of input."""

import logging
import pickle
import sys

from labpod_spawner.gpu.reader import GpuReader

logging.disable()
gpus = GpuReader(timeout_s=1, open_timeout_s=3)
for _ in sys.stdin:
    print(pickle.dumps(gpus.inventory(0)).hex(), flush=True)
