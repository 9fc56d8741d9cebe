"""What a lab is: pieces to cut out, and checks of a kernel in which they were written again."""

from dataclasses import dataclass, field
from typing import Callable, NamedTuple

from .cut import Cut
from .subject import Subject

Judge = Callable[[Subject], None]  # passes by returning, fails by raising CheckFailed


class Check(NamedTuple):
    points: int
    name: str
    hint: str
    judge: Judge


@dataclass
class Lab:
    name: str
    title: str
    cuts: list[Cut]
    demos: tuple[str, ...] = ()  # programs of user/ that its probe runs
    checks: list[Check] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(cut.file for cut in self.cuts))

    def check(self, points: int, name: str, hint: str) -> Callable[[Judge], None]:
        """Decorates a judge. A lab's points add up to 100."""
        return lambda judge: self.checks.append(Check(points, name, hint, judge))
