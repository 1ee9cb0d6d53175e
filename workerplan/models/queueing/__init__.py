"""Closed-form queueing models: plain numbers in, small frozen results out.

`bounds` holds what is true of any system, `stations` the single queues fed from outside, `network` a fixed
number of slots circulating among shared resources, and `usl` a curve fitted to measured throughput.
"""

from workerplan.models.queueing.bounds import Bounds, bottleneck_bounds, fluid_drain_s, littles_law
from workerplan.models.queueing.network import Network, Station, StationLoad, mva
from workerplan.models.queueing.stations import (
    FiniteQueue,
    Queue,
    erlang_b,
    erlang_c,
    ggc,
    log_erlang_b,
    log_erlang_c,
    mmc,
    mmck,
)
from workerplan.models.queueing.usl import Interval, UslFit, fit_usl

__all__ = [
    "Bounds",
    "FiniteQueue",
    "Interval",
    "Network",
    "Queue",
    "Station",
    "StationLoad",
    "UslFit",
    "bottleneck_bounds",
    "erlang_b",
    "erlang_c",
    "fit_usl",
    "fluid_drain_s",
    "ggc",
    "littles_law",
    "log_erlang_b",
    "log_erlang_c",
    "mmc",
    "mmck",
    "mva",
]
