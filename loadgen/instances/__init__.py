"""The workers' processes: when each starts and stops, and whether the machine kept up with them.

An `Instance` lives once, and a restart is a new one. With a `kill` at 10 s and a boot of 5 s, a fleet of one
is two instances:

    w1  ├──────────┤ SIGKILL
    w2                  ├───────────▶
        0          10   15
"""
