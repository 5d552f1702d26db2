"""Counts steps until the home has the file "finish". It saves its count at SIGTERM, and resumes from it."""

import os
import signal
import sys
import time
from pathlib import Path

checkpoint = Path(f"checkpoint-{os.environ['LABPOD_JOB_ID']}-{os.environ.get('LABPOD_TASK_ID')}")
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(time.time()))
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
print(f"attempt {os.environ['LABPOD_ATTEMPT']} begins after step {step}", flush=True)
while not Path("finish").exists():
    time.sleep(0.05)
    step += 1
    if stops:
        time.sleep(float(os.environ.get("SAVE_S", 0)))
        checkpoint.write_text(str(step))
        print(f"saved step {step}, in {time.time() - stops[0]:.3f} s", flush=True)
        sys.exit(0)
print("finished")
