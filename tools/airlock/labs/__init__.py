"""The labs: a module each, with its handout and its guest program in labs/NAME/ of the tree."""

from ..errors import UsageError
from . import canonical_rcx, cr3_switch, exec_opt_out, noflush, sysret_ss, user_nx
from .lab import Lab

# In the order of the guide.
LABS = [cr3_switch.LAB, user_nx.LAB, noflush.LAB, canonical_rcx.LAB, sysret_ss.LAB,
        exec_opt_out.LAB]


def find(name: str) -> Lab:
    for lab in LABS:
        if lab.name == name.lower():
            return lab
    raise UsageError(f"there is no lab '{name}'. Use one of: {', '.join(lab.name for lab in LABS)}")
