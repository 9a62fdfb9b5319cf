from collections.abc import Callable

IN_TOKEN: int
SPOILS_TOKEN: int
CASED: int
CASE_IGNORABLE: int

class Alphabet:
    def __init__(
        self, describe: Callable[[str], tuple[bytes, bytes, int]], lowercase: bool
    ) -> None: ...
