"""A job's list of pieces, made by hand as a client would, and the answers in its parts."""

from contextlib import suppress
from functools import cache
from itertools import pairwise
from tempfile import TemporaryDirectory

from sparsewire import storage
from sparsewire.core.predictions import concat_predictions
from sparsewire.core.settings import PIECE_TYPE
from sparsewire.core.takes import Takes
from sparsewire.data.pieces import Piece, PieceList, dump_list, load_list, piece_request
from sparsewire.data.pieces.receipts import (
    Fault,
    Receipt,
    check_receipts,
    dump_receipt,
    load_receipt,
    load_receipts,
    mend_cuts,
)
from sparsewire.data.source import find_spans, open_source
from sparsewire.errors import DataError, JobError
from sparsewire.formats.read_plan import Span
from sparsewire.replies.parts import read_part


def make_list(source, root, part_type="parquet", size=2000, cuts=None, **options):
    """Pieces of about `size` bytes, or the one file cut at `cuts`."""
    if cuts is None:
        spans = find_spans(source, size)
    else:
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


def check_pieces(data):
    """For the fuzzer: a list, then its receipts, a line each. What passes must really tile."""
    stored, *lines = data.split(b"\n")
    with suppress(DataError, JobError):
        pieces = load_list(stored)
        assert load_list(dump_list(pieces)).pieces == pieces.pieces
        receipts = dict(enumerate(map(load_receipt, lines)))
        if mended := mend_cuts(pieces, receipts):
            load_list(dump_list(mended))
        check_receipts(pieces, receipts)
        taken = [receipts[n] for n, piece in enumerate(pieces.pieces) if not piece.is_void]
        assert sum(r.stop - r.start for r in taken) == sum(f.size for f in pieces.source.files)
        assert all(r.rows_in == r.rows_out and not r.fault for r in taken)


@cache
def piece_seeds():
    with TemporaryDirectory() as folder:
        storage.write_bytes(f"{folder}/a.csv", b"id,text\n" + b"1,late goal\n" * 9)
        source = open_source(f"{folder}/a.csv", takes=Takes(kind="text"), id_column="id")
    pieces = make_list(source, "job", cuts=[40, 80])
    file, seeds = source.files[0], []
    for last in ({}, {"start": 81}, {"fault": Fault("bad", 1, None, 90)}):
        receipts = [
            {"number": number, "piece": piece, "file_uri": file.uri, "file_etag": file.etag}
            | {"start": piece.span.start, "stop": piece.span.stop, "rows_in": 3, "rows_out": 3}
            | (last if number == 2 else {})
            for number, piece in enumerate(pieces.pieces)
        ]
        lines = (dump_receipt(Receipt(**fields)) for fields in receipts)
        seeds.append(b"\n".join([dump_list(pieces), *lines]))
    return seeds
