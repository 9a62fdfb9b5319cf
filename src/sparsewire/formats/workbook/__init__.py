"""Excel workbooks (.xlsx), read through fastexcel."""
