"""framework_steps.py NAME FOLDER uses a GPU through a framework, and prints what came of each step as JSON."""

import json
import site
import sys

STEPS = {
    "tensorflow": [
        "import tensorflow as tf",
        "tf.test.is_built_with_cuda()",
        "len(tf.config.list_physical_devices('GPU'))",
    ],
    "torch": [
        "import torch",
        "bool(torch.version.cuda)",
        "torch.cuda.is_available()",
        "torch.ones(1).cuda()",
    ],
    "jax": ["import jax", "len(jax.devices('cuda'))"],
    "cupy": ["import cupy", "cupy.cuda.runtime.driverGetVersion()", "cupy.ones(1)"],
    "numba": [
        "from numba import cuda",
        "cuda.is_available()",
        "len(cuda.list_devices())",
        "cuda.device_array(1).size",
    ],
}


def outcome(step, names):
    try:
        return repr(eval(step, names))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    # As after `pip install --user`, since NVIDIA's packages look for their libraries only in such folders.
    site.USER_SITE = sys.argv[2]
    site.addsitedir(site.USER_SITE)
    load, *steps = STEPS[sys.argv[1]]
    names = {}
    exec(load, names)
    print("\nOutcomes:", json.dumps([outcome(step, names) for step in steps]), flush=True)
