"""Runs the `labpod-spawner` command from a source folder, with nothing installed: python -m labpod_spawner"""

import sys

from .cli.main import main

sys.exit(main())
