"""CSV: files as people save them, and requests as SageMaker sends them.

`reader` and `requests` are the two ways in. `layout` finds the delimiter and the header, `syntax`
the records, and `types` what the columns hold. `rows` says which records are rows, and `parser` has
pyarrow parse them. `tables` and `matrices` give the columns their roles, and mark the bad rows.
"""
