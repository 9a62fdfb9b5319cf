"""CSV: files as people save them, and requests as SageMaker sends them.

`files` and `requests` are the two ways in. `layout` finds the delimiter and the header, `rows` says
which records are rows, and `types` what the columns hold. `matrices` and `tables` parse: by the
fast ways in `bulk`, or else cell by cell through `syntax`, which can say where a fault is.
"""
