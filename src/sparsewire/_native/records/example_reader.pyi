from sparsewire.formats.framing import Buffer
from sparsewire.formats.incoming import Outcome

def read_examples(
    body: Buffer, framed: bool, names: dict[str, str], n_features: int | None, labels: bool
) -> Outcome: ...
