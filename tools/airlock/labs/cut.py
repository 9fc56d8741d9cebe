"""Takes a piece out of the live source. The piece is found by name, so the source has no marks."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from ..errors import AirlockError

C_FUNCTION = r"^\w[^\n;]*\b{name}\([^;{{]*\) \{{\n(.*?)^\}}$"
NASM_MACRO = r"^%macro {name} [^\n]*\n(.*?)^%endmacro$"


@dataclass(frozen=True)
class Cut:
    file: str
    name: str  # of a C function or a NASM macro
    paragraph_with: str | None = None  # only the paragraph with this word; otherwise the whole body
    stub: str = ""  # what the starter has in its place

    @property
    def _is_c(self) -> bool:
        return self.file.endswith(".c")

    def _find(self, source: str) -> tuple[int, int]:
        pattern = (C_FUNCTION if self._is_c else NASM_MACRO).format(name=self.name)
        spans = [body.span(1) for body in re.finditer(pattern, source, re.MULTILINE | re.DOTALL)]
        if self.paragraph_with:
            spans = [paragraph.span() for span in spans
                     for paragraph in re.compile(r"(?:.+\n)+").finditer(source, *span)
                     if self.paragraph_with in paragraph[0]]
        if len(spans) != 1:
            piece = f"paragraph with {self.paragraph_with} in" if self.paragraph_with else "body of"
            raise AirlockError(f"{self.file} should have one {piece} {self.name}, but has "
                               f"{len(spans)}. Restore it, or change the lab's Cut in "
                               "tools/airlock/labs/.")
        return spans[0]

    def apply(self, root: Path, note: str) -> None:
        """Replaces the piece with the comment `note` and the stub."""
        path = root / self.file
        source = path.read_text()
        start, end = self._find(source)
        lines = [f"{'//' if self._is_c else ';'} {note}", *self.stub.splitlines()]
        replacement = textwrap.indent("\n".join(lines), "    ")
        path.write_text(f"{source[:start]}{replacement}\n{source[end:]}")
