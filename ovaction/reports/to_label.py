"""`to-label.csv`: the samples whose labels would tell better from worse. It can be given back as `labels`."""

import contextlib
import csv
import io
from pathlib import Path

from ovaction.config.tables import as_text_cell, rows_of
from ovaction.files import write_atomically
from ovaction.records.runs import Run

TO_LABEL = "to-label.csv"
_COLUMNS = ("file_name", "label", "old", "new", "model", "text")


def write_to_label(run: Run, out: Path) -> None:
    """Raises OSError. Labels that someone has filled in stay, and so does a file that can't be read."""
    path, rows = out / TO_LABEL, {}
    try:
        with contextlib.suppress(FileNotFoundError):
            rows = {row["file_name"]: row for _, row in rows_of(str(path)) if row["label"].strip()}
    except (ValueError, KeyError):
        return
    labelled = len(rows)
    for model in run.models:
        for sample in model.agreement.to_label if model.agreement else ():
            cells = map(as_text_cell, (sample.name, "", sample.old, sample.new, model.id, sample.text))
            rows.setdefault(as_text_cell(sample.name), dict(zip(_COLUMNS, cells, strict=True)))
    if not rows:
        path.unlink(missing_ok=True)
    elif len(rows) > labelled:
        text = io.StringIO()
        table = csv.DictWriter(text, list(dict.fromkeys([*_COLUMNS, *next(iter(rows.values()))])))
        table.writeheader()
        table.writerows(rows.values())
        # Without the mark, Excel doesn't read UTF-8.
        write_atomically(path, text.getvalue().encode("utf-8-sig", "replace"))
