"""`python -m dart`, with the fake learner in the real one's place."""

import runpy

from dart.testing import FakeLearner

if __name__ == "__main__":
    with FakeLearner(update_seconds=0.2):
        runpy.run_module("dart", run_name="__main__")
