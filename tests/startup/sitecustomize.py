"""Runs in every interpreter that the tests start, Ray's included: conftest.py puts it on the path.

Most of them live for seconds, and the garbage collector would spend a good part of that going over
torch's modules, as they are imported and again at exit.
"""

import atexit
import gc
import sys

gc.set_threshold(50_000)
# Triton would report its objects as leaked.
atexit.register(lambda: "triton" in sys.modules or gc.freeze())
