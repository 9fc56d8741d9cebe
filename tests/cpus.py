"""The CPU models that drive the tests. Features are those that the guest really gets."""

from typing import NamedTuple

# Seconds for one run: long enough for a machine that is several times oversubscribed.
TIMEOUT = 240


class Cpu(NamedTuple):
    name: str  # the test id
    emu: str
    model: str
    vendor: str
    pcid: bool = False
    invpcid: bool = False
    smep: bool = False
    smap: bool = False

    def __str__(self):
        return self.name


QEMU_INTEL = Cpu("qemu-intel", "qemu", "intel", "intel", smep=True, smap=True)
QEMU_AMD = Cpu("qemu-amd", "qemu", "amd", "amd", smep=True, smap=True)
BOCHS_INTEL = Cpu("bochs-invpcid", "bochs", "intel", "intel",
                  pcid=True, invpcid=True, smep=True, smap=True)
BOCHS_PCID_ONLY = Cpu("bochs-pcid", "bochs", "corei7_sandy_bridge_2600k", "intel", pcid=True)
BOCHS_NO_PCID = Cpu("bochs-nopcid", "bochs", "core2_penryn_t9600", "intel")
BOCHS_AMD = Cpu("bochs-amd", "bochs", "amd", "amd", smep=True, smap=True)

CPUS = [QEMU_INTEL, QEMU_AMD, BOCHS_INTEL, BOCHS_PCID_ONLY, BOCHS_NO_PCID, BOCHS_AMD]
EMULATORS = [QEMU_INTEL, BOCHS_INTEL]  # one model of each

# Outside the table, for `pti=auto`: an Intel CPU that reports RDCL_NO.
BOCHS_ICE_LAKE = Cpu("bochs-icelake", "bochs", "corei7_icelake_u", "intel",
                     pcid=True, invpcid=True, smep=True, smap=True)
