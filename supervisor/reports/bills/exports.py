"""Read a provider's export, line by line."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import TextIO

from ledger.errors import InvalidError
from supervisor.output.usage import plural
from supervisor.reports.bills import cells
from supervisor.reports.bills.cells import BLANKS, HALF_A_CENT_NANOS, UNKNOWNS, DateOrder
from supervisor.reports.bills.headers import column_name, header_in
from supervisor.reports.bills.layouts import IDENTITY_COLUMNS, KEY_COLUMNS, PROJECT_COLUMNS
from supervisor.reports.bills.lines import BillLine, Figures, Origin, model_in_line_item

MAX_TITLE_LINES = 50
MAX_LINE_CHARACTERS = 2**20
_TOTAL = re.compile(r"\b(?:(?:sub)?totals?|sum)\b", re.IGNORECASE)
_NOTHING = BLANKS | UNKNOWNS

Row = dict[str, str]


class Export:
    def __init__(self, path: Path, order: DateOrder | None) -> None:
        self._path, self._order = path, order
        self._line = self._last_header = 0
        # What is doubtful about some rows: the first line of each kind, and how many there are.
        self._doubts: dict[str, tuple[int, int]] = {}
        if path.exists() and not path.is_file():
            raise InvalidError(f"{path} is not a file. Save the export to one, and name that.")
        with self._open() as file:
            self._header = header_in(str(path), list(islice(self._lines(file), MAX_TITLE_LINES)))
        self._layout = self._header.layout
        self._figures = self._layout.figures
        self.origin = Origin(str(path), self._layout.provider, self._layout.measures)

    def __iter__(self) -> Iterator[BillLine]:
        for line, last_header, row in self._rows():
            self._line, self._last_header = line, last_header
            if not self._is_added_by_hand(row):
                if not any(map(row.get, self._layout.times)):
                    raise self._error("this row has no date. Remove it, if it is a total")
                yield self._read(row)

    @property
    def notes(self) -> list[str]:
        """They are complete once all lines have been read."""
        return [
            f"{self._path}, {plural(count, 'row')} from line {line}: {doubt}."
            for doubt, (line, count) in self._doubts.items()
        ]

    def _open(self) -> TextIO:
        try:
            return self._path.open(encoding="utf-8-sig", errors="replace", newline="")
        except OSError as error:
            raise InvalidError(f"Cannot read {self._path}: {error.strerror}.") from None

    def _lines(self, file: TextIO) -> Iterator[str]:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if "\0" in line or len(line) == MAX_LINE_CHARACTERS:
                raise InvalidError(f"{self._path} is not CSV in UTF-8. Save it in that format.")
            yield line

    def _rows(self) -> Iterator[tuple[int, int, Row]]:
        """Each one's line, the line of the header above it, and its cells but for the blank ones."""
        above, delimiter, columns, _ = self._header
        with self._open() as file:
            lines = islice(self._lines(file), above, None)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            try:
                for texts in reader:
                    line = reader.line_num + self._header.line
                    if any(map(str.strip, texts[len(columns) :])):
                        raise self._error("this row has more cells than the header", line)
                    row = {
                        column: text
                        for column, text in zip(columns, map(str.strip, texts), strict=False)
                        if text and (column in self._figures or text.lower() not in _NOTHING)
                    }
                    if row and all(column_name(text) == column for column, text in row.items()):
                        # Files that were joined repeat their header.
                        above = line
                    elif row:
                        yield line, above, row
            except csv.Error as error:
                raise self._error(str(error), reader.line_num + self._header.line) from None

    def _is_added_by_hand(self, row: Row) -> bool:
        """A spreadsheet's user may have added totals, or a remark below the table."""
        if any(_TOTAL.fullmatch(row.get(column, "")) for column in self._layout.models):
            return True
        return (len(row) == 1 or bool(_TOTAL.search(next(iter(row.values()))))) and not self._is_dated(row)

    def _read(self, row: Row) -> BillLine:
        layout, began = self._layout, self._time(row, self._layout.times)
        if (currency := row.get("amount_currency", "usd")).lower() != "usd":
            raise self._error(f"the amount is in {currency[:20]}, and the ledger is in US dollars")
        if ends := [name for name in ("end_time", "end_time_iso") if name in row]:
            self._check_span(began, self._time(row, ends))
        column = next((column for column in layout.models if column in row), "")
        model = model_in_line_item(row[column]) if column == "line_item" else row.get(column, "")
        names_use = column or any(each in row for each in IDENTITY_COLUMNS if each != "organization_id")
        is_idle = not names_use and all(row.get(each, "").lower() in _NOTHING for each in self._figures)
        figures, part = Figures() if is_idle else self._figures_in(row), self._last_header
        identity = {column: row[column] for column in IDENTITY_COLUMNS if column in row}
        if layout.has_row_per_call and not is_idle:
            figures = figures._replace(calls=1)
        if "generation_id" in row:
            # The id names one call, so every other line that has it is a copy.
            identity, part = {"generation_id": row["generation_id"]}, self._line
        elif began.hour or began.minute:
            identity["time"] = f"{began:%H:%M}"
        keys, projects = (
            tuple(row[each] for each in columns if each in row) for columns in (KEY_COLUMNS, PROJECT_COLUMNS)
        )
        return BillLine(began.date(), model, figures, identity, keys, projects, part)

    def _check_span(self, began: datetime, ended: datetime) -> None:
        if ended - began > timedelta(days=1):
            raise self._error("this row covers more than one day. Export the figures by day")
        if ended > began and (ended - timedelta(seconds=1)).date() > began.date():
            self._doubt("the time runs past midnight in UTC, and all of it is put on the day that it began")

    def _figures_in(self, row: Row) -> Figures:
        layout = self._layout
        for column in self._figures:
            if column in self._header.columns and column not in row:
                raise self._error(
                    f"{column} is empty, and cannot be taken for zero. Fill it in, or remove the row"
                )
        counts = (layout.calls, layout.input_tokens, layout.output_tokens, layout.cached_tokens)
        cost = self._sum(row, layout.cost, cells.nanos)
        is_rounded = any(cells.is_in_cents(row[column]) for column in layout.cost if column in row)
        slack = HALF_A_CENT_NANOS if is_rounded else layout.slack_nanos
        return Figures._make([*(self._sum(row, each, cells.count) for each in counts), cost, slack])

    def _sum(self, row: Row, columns: tuple[str, ...], read: Callable[[str, bool], int]) -> int:
        total = 0
        for column in columns:
            try:
                total += read(row[column], self._header.delimiter == ";") if column in row else 0
            except ValueError as error:
                raise self._error(f"{row[column][:40]!r} in {column} {error}") from None
        return total

    def _is_dated(self, row: Row) -> bool:
        for column in filter(row.get, self._layout.times):
            with suppress(ValueError):
                return bool(cells.moment(row[column], self._order or "dmy"))
        return False

    def _time(self, row: Row, columns: Sequence[str]) -> datetime:
        """A spreadsheet may have rounded the time in one column, or reordered it in another."""
        failure = ""
        for column in filter(row.get, columns):
            try:
                return cells.moment(row[column], self._order)
            except ValueError as error:
                failure = f"{row[column][:40]!r} in {column} {error}"
                if isinstance(error, cells.AmbiguousDateError) and self._learn_order(column):
                    return self._time(row, columns)
        raise self._error(failure)

    def _learn_order(self, column: str) -> bool:
        shown = (cells.order_shown_by(row.get(column, "")) for _, _, row in self._rows())
        self._order = next(filter(None, shown), None)
        return self._order is not None

    def _doubt(self, text: str) -> None:
        line, count = self._doubts.get(text, (self._line, 0))
        self._doubts[text] = (line, count + 1)

    def _error(self, cause: str, line: int | None = None) -> InvalidError:
        return InvalidError(f"{self._path}, line {line or self._line}: {cause}.")
