"""Writing result tables as CSV."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from earthshine.common.file_io import write_atomically
from earthshine.common.table_io import escape_csv_formula


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` without its index. Text that a spreadsheet would evaluate is escaped."""
    text = table.select_dtypes(exclude="number")
    table = table.assign(**{name: text[name].fillna("").map(escape_csv_formula) for name in text})
    with write_atomically(path) as temporary_path:  # pandas' own writer is slow
        csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), temporary_path)
