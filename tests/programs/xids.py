"""Prints the Xids that the product has collected from NVML, once for each line of input."""

import json
import sys

from labpod_spawner.gpu.xids import Xids

xids = Xids()
for _ in sys.stdin:
    print(json.dumps({each.card: each.code for each in xids.collect()}), flush=True)
