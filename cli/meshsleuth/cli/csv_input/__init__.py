"""Read series of numbers from a CSV file, as a spreadsheet or Grafana saves it."""

from meshsleuth.cli.csv_input.columns import Columns, read_columns

__all__ = ["Columns", "read_columns"]
