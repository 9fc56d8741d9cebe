"""The results. The fields here are those of the JSON, which people store: add, but never rename."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from typing import Iterable, Sequence

Case = tuple[str, str]  # the names of a configuration and a workload


@dataclass(frozen=True)
class Cost:
    """What one warm operation takes."""

    instructions: int  # from SYSCALL to SYSRET, both included
    user_instructions: int
    cr3_writes: int
    modelled_tlb_misses: int


@dataclass(frozen=True)
class Time:
    """Nanoseconds for one operation."""

    median: float
    lower_quartile: float
    upper_quartile: float
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Time":
        # The quartiles need two samples, and repeating a single one changes none of them.
        lower, median, upper = statistics.quantiles(
            samples if len(samples) > 1 else [*samples] * 2, method="inclusive")
        return cls(round(median, 1), round(lower, 1), round(upper, 1), len(samples))


@dataclass(frozen=True)
class Earlier:
    revision: str
    counts: Cost


@dataclass(frozen=True)
class Row:
    configuration: str
    workload: str
    kernel: str
    cpu: str
    boot_options: str
    counts: Cost | None
    qemu_ns: Time | None
    against: Earlier | None


def to_json(rows: Iterable[Row]) -> str:
    return json.dumps([dataclasses.asdict(row) for row in rows], indent=2)
