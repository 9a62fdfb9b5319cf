from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome

def read_examples(
    body: Buffer, framed: bool, names: dict[str, str], n_features: int | None, labels: bool
) -> Outcome: ...
