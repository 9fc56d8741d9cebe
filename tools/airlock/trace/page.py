"""Joins page.html, page.css and page.js into one file that shows two paths side by side."""

import difflib
import itertools
import json
import string
from pathlib import Path
from typing import Sequence

from .rows import Row

HERE = Path(__file__).parent


def align(left: Sequence[Row], right: Sequence[Row]) -> list[tuple[int | None, int | None]]:
    """Pairs the indices of the two paths. An instruction that only one of them runs has None."""
    def keys(rows: Sequence[Row]) -> list[str]:
        return ["program" if row.ring == 3 else row.address for row in rows]

    matcher = difflib.SequenceMatcher(None, keys(left), keys(right), autojunk=False)
    pairs: list[tuple[int | None, int | None]] = []
    for _, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        pairs += itertools.zip_longest(range(left_start, left_end), range(right_start, right_end))
    return pairs


def render(title: str, subtitle: str, isolated: Sequence[Row], exempt: Sequence[Row]) -> str:
    """All text travels as JSON, and page.js puts it on the page only as text."""
    paths = [{"name": name, "rows": [row._asdict() for row in rows]}
             for name, rows in (("Isolated", isolated), ("Exempt", exempt))]
    data = {"title": title, "subtitle": subtitle, "paths": paths, "lines": align(isolated, exempt)}
    return string.Template((HERE / "page.html").read_text()).substitute(
        style=(HERE / "page.css").read_text(), script=(HERE / "page.js").read_text(),
        data=json.dumps(data).replace("<", r"\u003c"))  # or a "</script>" in it would end it
