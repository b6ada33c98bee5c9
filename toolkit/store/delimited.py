"""CSV text as people save it, split into named columns of cells."""

from __future__ import annotations

import csv
import itertools
import re
import sys
from collections.abc import Sequence

from toolkit.core.errors import LooplabError
from toolkit.store.columns import Columns, may_be_time
from toolkit.store.limits import Limits

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # lines
LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")


def read_delimited(text: str, time: str | None, limits: Limits) -> Columns:
    limits.check(rows=(max(text.count("\n"), text.count("\r")) - HEADER_WITHIN) / 2)  # every other line may be blank
    skipped, delimiter = _find_header([line[0] for line in itertools.islice(LINE.finditer(text), HEADER_WITHIN)], time)
    limits.check(values=text.count(delimiter))
    lines = (line[0] for line in itertools.islice(LINE.finditer(text), skipped, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, numbers = [], []
    try:
        header = next(reader)
        width = max(i for i, name in enumerate(header) if name.strip()) + 1
        limits.check(columns=width)
        for row in reader:
            if not "".join(row).strip(" \t-") or row == header or (len(row) == 1 and row[0].startswith("#")):
                continue
            if len(row) < width or "".join(row[width:]).strip():
                raise LooplabError(
                    f"Line {skipped + reader.line_num} has {len(row)} cells and the header has {width}. Complete or "
                    f"remove the line, and put quotes round any value that holds {delimiter!r}."
                )
            rows.append(tuple(map(sys.intern, row[:width])))  # a knob has few values, which its cells can share
            numbers.append(skipped + reader.line_num)
    except csv.Error as error:
        raise LooplabError(f"Line {skipped + reader.line_num} is not CSV ({error}). Look for an open quote.") from None
    limits.check(rows=len(rows), columns=width)
    cells: list[Sequence[str]] = [[row[i] for row in rows] for i in range(width)]
    return Columns(header[:width], cells, numbers, delimiter)


def _find_header(lines: list[str], time: str | None) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter. The header is the widest line that names a time."""
    found = []
    for (number, line), delimiter in itertools.product(enumerate(lines), DELIMITERS):
        names = [name for name in next(csv.reader([line[:100_000]], delimiter=delimiter), []) if name.strip()]
        if names:
            found.append((any(may_be_time(name, time) for name in names), len(names), -number, delimiter))
    if not found:
        raise LooplabError("It is empty. A table has a column for each knob and a column `seconds`.")
    _, _, above, delimiter = max(found, key=lambda f: (f[0] and f[1] > 1, *f[1:3]))
    return -above, delimiter
