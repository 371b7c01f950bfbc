"""The real run on a virtual clock, against simulated VMs, model servers and a learner.

`python -m dart.sim` tries fault seeds, and `dart plan` predicts throughput. The names here serve
those two, and are not a stable interface.
"""

from dart.sim._estimate import USUAL_CARD
from dart.sim._forecast import Forecast
from dart.sim._inputs import Input
from dart.sim._plan import best, compare_splits, plan

__all__ = ["USUAL_CARD", "Forecast", "Input", "best", "compare_splits", "plan"]
