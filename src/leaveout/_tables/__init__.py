"""Users' files as typed tables: delimited text, workbooks and Parquet.

A source (`delimited`, `workbook`, `parquet`) yields blocks of raw cells with their lines. One
pass counts what each column holds (`tally`), `roles` decides how to read it, and `convert` turns
blocks into DataFrames, once for a small file or on every pass over a large one.
"""

from leaveout._tables.table import ColumnUse, Table, read_table

__all__ = ["ColumnUse", "Table", "read_table"]
