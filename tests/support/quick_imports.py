"""Makes the tests' subprocesses about a third quicker to import a large library and to exit.

That third is the garbage collector, which walks the library's classes and functions again and again while
they load, and once more at exit. ``isolated_environment`` puts this file's text into a variable, and a
``.pth`` file that the Makefile adds to each test environment runs it. A process that imports none of these
libraries, such as the agent, collects garbage as usual.
"""

import atexit
import gc
import sys

LIBRARIES = {"airflow", "fastapi", "google.auth", "jax", "kfp", "pip", "tensorboard", "tensorflow", "torch"}


class CollectLessOften:
    """An import finder that finds nothing. It is only here to be called before each import."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in LIBRARIES:
            # It freezes only at exit, because the hooks use gc.get_referrers, which skips frozen objects.
            gc.set_threshold(100_000)
            atexit.register(gc.freeze)


sys.meta_path.insert(0, CollectLessOften)
