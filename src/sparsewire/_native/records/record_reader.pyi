from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome

def read_records(
    body: Buffer,
    framed: bool,
    values_name: bytes,
    label_name: bytes,
    n_features: int | None,
    labels: bool,
) -> Outcome: ...
