"""Limits on untrusted input. docs/limits.md lists them for users."""

# SageMaker sends at most 100 MB in a request, so no larger record can be scored.
MAX_RECORD_BYTES = 256 * 2**20

# Far above any hashed feature space, and low enough for index arithmetic never to overflow.
MAX_WIDTH = 2**48

# A request, when SAGEMAKER_MAX_PAYLOAD_IN_MB is 0 for "no limit"; and a gzip request, inflated.
MAX_REQUEST_BYTES = 512 * 2**20
MAX_INFLATED_REQUEST_BYTES = 128 * 2**20

# Rows in a request of plain text or Parquet, where a row may take a byte or less.
MAX_TABLE_REQUEST_ROWS = 2**22

# The dimensions of a ragged column, ragged or not. NumPy 1.x allows an array no more.
MAX_RAGGED_DIMENSIONS = 32

# A feature that a record lacks still costs an empty row. So many are allowed, and 100 for each
# feature that is present: else a small file of ever new names would take rows x names of memory.
MAX_ABSENT_FEATURES = 2**26

# A workbook is held whole: its files once unpacked, or its text once each cell has its own copy.
MAX_WORKBOOK_BYTES = 512 * 2**20
# From A1 to a sheet's last row and column that have a value. An empty cell takes memory too.
MAX_SHEET_CELLS = 2**25

# Text labels of a fixed width, in one batch of replies. The width is only the reply's own claim.
MAX_TEXT_ARRAY_BYTES = 512 * 2**20
