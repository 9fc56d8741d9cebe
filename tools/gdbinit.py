"""Load this into gdb, with `gdb -x` or `source`, to get the `airlock` commands."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))

from airlock.ingdb import install  # noqa: E402

install()
