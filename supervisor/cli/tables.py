"""Plain tables that fit the terminal. Names may wrap; a number is never cut."""

import shutil
import sys
import unicodedata
from collections.abc import Sequence

from supervisor.cli.output import printable

GAP = "  "
MIN_NAME_WIDTH = 12


def say_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[str] = (),
    total: Sequence[str] = (),
) -> None:
    """`numeric` names the columns that go to the right. In a pipe, each row stays on one line."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    print("\n".join(table_lines(headings, rows, numeric, total, width)))


def table_lines(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[str],
    total: Sequence[str],
    width: int | None,
) -> list[str]:
    cells = [
        [" ".join(printable(cell).split()) for cell in row]
        for row in (headings, *rows, *([total] if total else []))
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    names = [index for index, heading in enumerate(headings) if heading not in numeric]
    while width and names and sum(widths) + len(GAP) * (len(widths) - 1) > width:
        widest = max(names, key=widths.__getitem__)
        if widths[widest] <= MIN_NAME_WIDTH:
            break
        widths[widest] -= 1

    lines = []
    for number, row in enumerate(cells):
        if number == 1 or (total and number == len(cells) - 1):
            lines.append(GAP.join("─" * each for each in widths))
        wrapped = [_wrapped(cell, each) for cell, each in zip(row, widths, strict=True)]
        for depth in range(max(map(len, wrapped))):
            pieces = []
            for index, parts in enumerate(wrapped):
                piece = parts[depth] if depth < len(parts) else ""
                padding = " " * (widths[index] - _width(piece))
                pieces.append(piece + padding if index in names else padding + piece)
            lines.append(GAP.join(pieces).rstrip())
    return lines


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF")
        for each in text
    )


def _wrapped(text: str, width: int) -> list[str]:
    lines = []
    while _width(text) > width:
        end = max(end for end in range(1, width + 1) if _width(text[:end]) <= width)
        end = max(text.rfind(" ", 0, end + 1), 0) or end
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, text]
