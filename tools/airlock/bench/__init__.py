"""Measures what isolation costs. See docs/benchmarks.md.

    plan.py      the workloads, the configurations, and how a boot runs them
    results.py   a row of results, which is also the shape of the JSON
    counts.py    exact counts and modelled misses, from Bochs
    timing.py    wall time, from QEMU
    linux.py     Debian's kernel as the peer
    revision.py  an earlier revision as the peer
    report.py, profile.py, chart.py   the output
"""
