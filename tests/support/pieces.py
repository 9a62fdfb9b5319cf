"""A job's list of pieces, made by hand as a client would, and the answers in its parts."""

from itertools import pairwise

from sparsewire import storage
from sparsewire.core.predictions import concat_predictions
from sparsewire.core.settings import PIECE_TYPE
from sparsewire.data.pieces import Piece, PieceList, dump_list, piece_request
from sparsewire.data.receipts import check_receipts, load_receipts
from sparsewire.data.source import find_spans
from sparsewire.formats.chunks import Span
from sparsewire.replies.parts import read_part


def make_list(source, root, part_type="parquet", size=2000, cuts=None, **options):
    """Pieces of about `size` bytes, or the one file cut at `cuts`."""
    spans = find_spans(source, size)
    if cuts is not None:
        spans = [[Span(*ends) for ends in pairwise([0, *cuts, source.files[0].size])]]
    pieces = [Piece(file, span) for file, of_file in enumerate(spans) for span in of_file]
    parts = [f"{root}/out/part-{number:05d}.{part_type[-7:]}" for number in range(len(pieces))]
    return PieceList(source, pieces, parts, f"{root}/receipts", part_type, **options)


def store_list(pieces, root):
    """The variables of a server for these pieces."""
    storage.write_bytes(f"{root}/pieces.json", dump_list(pieces), overwrite=True)
    return {"SPARSEWIRE_PIECES": f"{root}/pieces.json"}


def post_piece(server, number):
    return server.post(piece_request(number), PIECE_TYPE)


def proven_answers(pieces):
    receipts = load_receipts(pieces)
    check_receipts(pieces, receipts)
    batches = []
    for number, uri in enumerate(pieces.parts):
        with storage.open_raw(uri) as stream:
            batches += read_part(stream, pieces.part_type, receipts[number].layout)
    return concat_predictions(batches)
