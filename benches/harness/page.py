"""Writes into a Markdown page, between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

LINE_WIDTH = 104
TIMES = "\N{MULTIPLICATION SIGN}"


class Page:
    def __init__(self, path: Path, sections: Iterable[str]) -> None:
        """Exits if the page lacks a section's markers, before any time is spent on measuring."""
        self.path = path
        for name in sections:
            self.around(name)

    def around(self, name: str) -> tuple[str, str]:
        """The text before and after a section. Each part includes its marker."""
        try:
            text = self.path.read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise SystemExit(f"cannot read {self.path}: {error}. Name another --page") from None
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            markers = f"<!-- {name} --> and then <!-- /{name} -->"
            raise SystemExit(f"{self.path} has no place for results. Add the lines {markers}")
        return before + opening, closing + after

    def write(self, name: str, blocks: Sequence[str]) -> None:
        """Without blocks the section stays as it is."""
        if blocks:
            before, after = self.around(name)
            draft = self.path.with_name(self.path.name + ".part")
            draft.write_text("\n\n".join([before, *blocks, after]), encoding="utf-8")
            draft.replace(self.path)

    def write_part(self, name: str, part: str, blocks: Sequence[str]) -> None:
        """Adds or replaces one part of a section, under a heading, and keeps the other parts."""
        if blocks:
            before, after = self.around(name)
            inside = self.path.read_text(encoding="utf-8")[len(before) : -len(after)]
            heading = f"### {part}\n"
            parts = [own.strip() for own in re.split(r"^(?=### )", inside, flags=re.MULTILINE)]
            others = [own for own in parts if own.startswith("### ") and heading not in own]
            self.write(name, sorted([*others, "\n".join([heading, "\n\n".join(blocks)])]))


def paragraph(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def grid(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [headings, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def literal(text: str) -> str:
    """Escapes a user's text, such as a file's name, for Markdown."""
    return re.sub(r"[^\w.]|_", lambda found: f"&#{ord(found[0])};", text)


def seconds(amount: float) -> str:
    decimals = 3 if amount < 1 else 2 if amount < 10 else 1 if amount < 100 else 0
    return f"{amount:.{decimals}f} s"


def mebibytes(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB"
