"""Reading a time series from a CSV file: its layout, rows, numbers and times."""
