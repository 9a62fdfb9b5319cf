"""CSV: files as people save them, and requests as SageMaker sends them."""
