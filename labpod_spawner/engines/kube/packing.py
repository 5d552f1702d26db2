"""Packs a Python package into one compressed text file, from which it is imported as usual.

A zip file would not do: an annotation is text, and zip compresses each module alone.
"""

import base64
import zlib
from collections.abc import Mapping

# It runs on the image's Python, 3.8 or newer.
_INIT = '''\
"""This package's modules are compressed in this file."""
import binascii, sys, zlib
from importlib.machinery import ModuleSpec

class _Packed:
    parts = zlib.decompress(binascii.a2b_base64("{packed}")).decode().split("\\0")
    sources = dict(zip(parts[::2], parts[1::2]))

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name in self.sources else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(self.sources[module.__name__], "<%s>" % module.__name__, "exec"), vars(module))

sys.meta_path.insert(0, _Packed())
_Packed().exec_module(sys.modules[__name__])
'''


def with_packed(package: str, files: Mapping[str, str]) -> dict[str, str]:
    """Returns the files, by their paths, with all of this package's modules in its `__init__.py`."""
    others = {path: text for path, text in files.items() if not path.startswith(f"{package}/")}
    modules = (
        path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") + f"\0{text}"
        for path, text in files.items()
        if path not in others
    )
    packed = base64.b64encode(zlib.compress("\0".join(modules).encode(), 9)).decode()
    return {**others, f"{package}/__init__.py": _INIT.format(packed=packed)}
