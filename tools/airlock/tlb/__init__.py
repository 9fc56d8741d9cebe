"""Replays a Bochs trace through a strict model of the TLB. See docs/tlb.md.

    tracer.py   runs Bochs, and stops it wherever the trace alone says too little
    replay.py   turns the trace's lines into accesses, counts and findings
    tables.py   the page tables as they were at the line being replayed
    model.py    the TLB
    report.py   the output
"""
