"""What the fuzzer checks of each parser: any bytes either read rightly or raise DataError.

Run as a program (by scripts/fuzz), it fuzzes one target. tests/fuzz runs each of them briefly.
"""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import json
import os
import pickle
import re
import sys
import tarfile
import zipfile
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

if __name__ == "__main__":
    import atheris

    instrumented = atheris.instrument_imports(include=["sparsewire"])
    instrumented.__enter__()

import joblib
import lmdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import ragged
from sparsewire._native.kernels.vocabulary import Vocabulary
from sparsewire._native.text import plain_csv
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.data.source.source import open_source
from sparsewire.formats.arrays import pickled
from sparsewire.formats.chunks import read_batch
from sparsewire.formats.csv.syntax import BROKEN, Syntax
from sparsewire.formats.libsvm import lines as libsvm
from sparsewire.formats.lmdb import layout
from sparsewire.formats.read_plan import File, ReadPlan, Span
from sparsewire.formats.records import named_features
from sparsewire.formats.registry import FORMATS
from sparsewire.jobs.manifest import load_manifest, save_manifest
from sparsewire.model.kernels import accelerate
from sparsewire.model.kernels.contract import same_bits
from sparsewire.model.kernels.strings import arrow_behind, chunks_of
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.package.tarball import unpack
from sparsewire.results import replies
from sparsewire.worker.tasks import Task, TaskList, save_tasks
from support import answers, oracle, wire
from support.common import random_csr
from support.neighbours import check_neighbours, neighbour_seeds
from support.tables import iter_marked, read_in_spans
from support.tasks import check_tasks, task_seeds
from support.trees import check_trees, tree_seeds

SEPARATOR = b"|||"


def records(format):
    """The first byte says how to frame the rest, as a fuzzer cannot guess a checksum."""

    def check(data):
        mode, pieces = data[0] if data else 0, data[1:].split(SEPARATOR)
        if mode & 3 == 0:
            body = data[1:]
        elif mode & 3 == 1 and format == "recordio":
            body = oracle.recordio_parts(pieces)
        else:
            body = b"".join(map(oracle.FRAME[format], pieces))
        with contextlib.suppress(sw.DataError):
            rows = sw.decode(body, format, n_features=300 if mode & 4 else None)
            oracle.assert_read_as_protobuf_does(rows, body, format)

    def seeds():
        split = oracle.recordio_payloads if format == "recordio" else oracle.tfrecord_payloads
        X = random_csr(2, 300, density=0.1)
        wide = sp.csr_matrix((X.data, X.indices * 7001, X.indptr), shape=(2, 2**22))
        for encoded in (
            sw.encode(X, format),
            sw.encode(wide, format),
            sw.encode(sp.csr_matrix(([1.0], [2**39], [0, 1]), shape=(1, 2**40)), format),
            sw.encode(X.astype(np.float64), format, ids=["a", "é"], labels=[0.1, 2]),
            sw.encode(X.astype(np.int64), format, ids=[-1, 20], labels=["x", "y"]),
            sw.encode(np.eye(2, dtype=np.uint8), format, labels=[[1, 2], [3, 4]]),
        ):
            payloads = [payload for (payload,) in split(encoded)]
            yield b"\0" + encoded
            yield b"\0" + payloads[0] + b"".join(wire.UNKNOWN_FIELDS)
            yield b"\1" + payloads[0][:16] + SEPARATOR + payloads[0][16:]
            yield b"\2" + SEPARATOR.join(payloads)
        yield b"\6" + wire.sparse_row(format, [1.0] * 20, [*range(15, 0, -1), 1, 2, 3, 4, 5], None)

    return check, seeds


def check_libsvm(data):
    try:
        rows = FORMATS["libsvm"].decode(data, Reading(n_features=1000, index_base=0))
    except sw.DataError:
        return
    text = data.removeprefix(codecs.BOM_UTF8)
    if sp.issparse(rows.labels):
        return check_label_lists(rows, text)
    text = text[libsvm.read_preamble(text).end :]
    lines = [fields for line in text.splitlines() if (fields := line.partition(b"#")[0].split())]
    assert len(rows) == len(lines)
    for index, (label, *fields) in enumerate(lines):
        pairs = [field.split(b":") for field in fields if not field.lower().startswith(b"qid:")]
        expected = {int(key): float(value) for key, value in pairs}
        row = rows[index : index + 1]
        assert repr(float(row.labels[0])) == repr(float(label.partition(b":")[0]))
        assert row.X.indices.tolist() == sorted(expected)
        if len(expected) == len(pairs):
            assert repr(row.X.data.tolist()) == repr([expected[key] for key in sorted(expected)])


def check_label_lists(rows, text):
    """What was read survives being written, and no line with a pair was lost."""
    rows.labels.check_format(full_check=True)
    again = FORMATS["libsvm"].decode(libsvm.encode(rows), Reading(n_features=1000, index_base=0))
    assert repr(again.X.toarray().tolist()) == repr(rows.X.toarray().tolist())
    assert again.labels.indices.tolist() == rows.labels.indices.tolist()
    assert len(rows) >= sum(b":" in line.partition(b"#")[0] for line in text.splitlines())


def libsvm_seeds():
    yield b"3 1000 9\n1,8 2:0.5\n 7:1\n \n"
    yield b"#sw-labels=4\n0,3 qid:1 2:1\r\n2\n"
    yield sw.encode(random_csr(3, dtype=np.float64), "libsvm", ids=["a", "b", "c"])
    yield b"-1:0.5 qid:3 7:1e-320 2:-INF 9:nan # note\r\n\n+1\t5:1.7976931348623159e308 5:.5\n"
    yield b"0 1:9007199254740993 2:0.1000000000000000055511151231257827 3:2.2250738585072011e-308"


def check_plain_csv(data):
    parsed = plain_csv.parse(data, ord(","), 3, [2, 0], [1], rows=len(data) + 1)
    if parsed is not None:
        lines = [line.split(b",") for line in data.splitlines() if line]
        assert repr(parsed[0].tolist()) == repr([[float(c), float(a)] for a, _, c in lines])
        assert parsed[1] == b"".join(text + b"\n" for _, text, _ in lines)


def plain_csv_seeds():
    return [b"1,a,2.5\r\n\n-3e-310,,nan\n", b"0.30000000000000004,b c,123456789012345678901e5"]


CSV_OPTIONS = [{}, {"quote": ""}, {"escape": "\\"}, {"quote": "", "escape": "\\"}]


def read_csv(data, plan, span=None):
    file = File(io.BytesIO(data), "x.csv", len(data), None, span=span)
    chunks = FORMATS["csv"].read_chunks(file, plan)
    return [read_batch(chunk, sw.Rows(np.empty((0, 0)))) for chunk in chunks], file.extent


def check_csv_files(data):
    """The first byte chooses options, and the second a cut. Spans that tile equal the whole."""
    mode, cut, data = *data[:2].ljust(2), data[2:]
    signature = [None, Signature("table"), Signature("text"), Signature()][mode >> 2 & 3]
    options = CSV_OPTIONS[mode & 3] | ({"id_column": "id"} if mode & 16 else {})
    plan = ReadPlan(
        "x.csv", Reading(header=1 if mode & 32 else None, **options), signature=signature
    )

    def listed(parts):
        return [
            None if at in part.errors else repr(row)
            for part in parts
            for at, row in enumerate(
                part.features.to_pylist() if isinstance(part, Table) else part.X.tolist()
            )
        ]

    with contextlib.suppress(sw.DataError):
        FORMATS["csv"].decode_table(
            data, "text/csv; header=present", Reading(), signature or Signature()
        )
    with contextlib.suppress(sw.DataError):
        plan = FORMATS["csv"].infer(iter([File(io.BytesIO(data), "x.csv", len(data), None)]), plan)
        whole, _ = read_csv(data, plan)
        if 0 < cut < len(data):
            first, before = read_csv(data, plan, Span(0, cut))
            second, after = read_csv(data, plan, Span(cut, len(data)))
            assert before.stop != after.start or listed(first + second) == listed(whole)


def check_quotes(data):
    """The native scan, against the pattern that splits a record into cells."""
    syntax, data = Syntax(",", '"', "\\" * (len(data) % 2)), data + b"\n"
    bounds, widths, flags = syntax.scan(data)
    for n in range(min(len(widths), 50)):
        if flags[n] & BROKEN:
            return
        assert len(syntax.split(data[bounds[n] : bounds[n + 1]])) == widths[n]
        assert syntax.last_end(data[: bounds[n + 1]] + b'"a\n') == bounds[n + 1]


def csv_file_seeds():
    texts = [
        b'Title\n\nid;a;b\r\n"x";1,5;True\r\n;;\r\ny;NA;false\r\n',
        b'id,text\nd1,"a ""b""\nc,d"\nd2,5" \\"e\\\n,\n',
        b"text\n\nlate goal\n\n\xc3\xa9\n\n",
        b"a,b\n1,2\na,b\n3,4.5\n",
    ]
    return [bytes([mode, 20]) + text for mode in (0, 4, 6, 8, 23, 24, 45) for text in texts]


def check_replies(data):
    accept = replies.JSONLINES if data.startswith(b"{") else replies.RECORDIO
    if accept == replies.RECORDIO and not data.startswith(oracle.MAGIC):
        data = b"".join(map(oracle.recordio_frame, data.split(SEPARATOR)))
    with contextlib.suppress(sw.DataError):
        found = answers.read_back(data, accept)
        if accept == replies.RECORDIO:
            assert len(found) == len(list(oracle.recordio_payloads(data)))
        else:
            assert len(found) == sum(bool(line.strip()) for line in data.split(b"\n"))


def reply_seeds():
    for kind, ids in zip(answers.KINDS, itertools.cycle(answers.IDS)):
        predictions = (answers.marked if len(kind) % 2 else answers.answers)(kind, ids)[:3]
        body = replies.encode_reply(predictions, replies.RECORDIO)
        yield SEPARATOR.join(payload for (payload,) in oracle.recordio_payloads(body))
        with contextlib.suppress(sw.SparsewireError):
            yield replies.encode_reply(predictions, replies.JSONLINES)


def one_of(readers):
    """For parsers without a second reading: what they accept must be a sound matrix."""

    def check(data):
        read, _ = readers[data[0] % len(readers) if data else 0]
        with contextlib.suppress(sw.DataError):
            X = read(data[1:]).X
            assert X.ndim == 2
            if sp.issparse(X):
                sp.csr_array((X.data, X.indices, X.indptr), X.shape).check_format(full_check=True)

    def seeds():
        return [bytes([n]) + seed for n, (_, made) in enumerate(readers) for seed in made]

    return check, seeds


def body(format, **reading):
    return lambda data: FORMATS[format].decode(data, Reading(**reading))


def saved(save, value):
    stream = io.BytesIO()
    save(stream, value)
    return stream.getvalue()


def read_zipped(data):
    """Members are given as name, bytes, name, bytes, as a fuzzer cannot guess their checksums."""
    pieces, stream = data.split(SEPARATOR), io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        names = (name.partition(b"\0")[0].decode("latin-1") for name in pieces[::2])
        for name, member in dict(zip(names, pieces[1::2], strict=False)).items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return body("npz")(stream.getvalue())


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        pieces = [(name.encode(), archive.read(name)) for name in archive.namelist()]
    return SEPARATOR.join(itertools.chain(*pieces))


def read_named(data):
    framed = b"".join(map(oracle.tfrecord_frame, data.split(SEPARATOR)))
    return named_features.decode(framed, Reading(columns=["a", "b"], id_column="id"))


def read_lmdb(data):
    """Entries are given as key, content, key, content, and get their checksums here."""
    pieces = data.split(SEPARATOR)
    with TemporaryDirectory() as folder:
        with lmdb.open(folder, sync=False) as store, store.begin(write=True) as transaction:
            for key, content in zip(pieces[::2], pieces[1::2], strict=False):
                key = key[:100] or b"-"
                transaction.put(key, layout.seal(key, content))
        return sw.read(folder, format="lmdb")


def lmdb_seeds():
    for X, ids in ((SMALL, ["a", "é", ""]), (SMALL.toarray(), [1, 2, 3])):
        with TemporaryDirectory() as folder:
            sw.write(X, f"{folder}/x.lmdb", ids=ids, labels=SMALL if X is SMALL else [0.5, 1, 2])
            with lmdb.open(f"{folder}/x.lmdb", readonly=True) as store, store.begin() as entries:
                pairs = [(key, layout.unseal(key, value)) for key, value in entries.cursor()]
        yield SEPARATOR.join(itertools.chain(*pairs))


def check_ragged(data):
    payloads = data.split(SEPARATOR)
    with NamedTemporaryFile() as file, contextlib.suppress(sw.DataError):
        Path(file.name).write_bytes(b"".join(map(oracle.tfrecord_frame, payloads)))
        for column in ragged.read(file.name).values():
            assert len(column) == len(payloads)


def ragged_seeds():
    nested = ragged.Ragged.from_lists([[[1.5], []], [[2.0, 3.0]]])
    words = ragged.Ragged.from_lists([[b"a", b"bc"], []])
    with TemporaryDirectory() as folder:
        (path,) = ragged.write(f"{folder}/x.tfrecord", {"n": nested, "w": words, "a": np.eye(2)})
        framed = Path(path).read_bytes()
    yield SEPARATOR.join(payload for (payload,) in oracle.tfrecord_payloads(framed))
    yield wire.example(a=[1, 2], b=[b"x"], c=[]) + SEPARATOR + wire.example(a=[3], c=[0.5])


PHRASES = [
    "The cat's 2nd café,  ΟΔΟΣ Σ.\t東京 \ufb01n İ",
    "the end of " + "a very long phrase " * 9,
]


@functools.cache
def vectorizers():
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

    steps = [
        TfidfVectorizer(ngram_range=(1, 6), stop_words=["of"], sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 6), strip_accents="unicode"),
        CountVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False),
        HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\b[a-z]{3,}\b", n_features=1000),
        HashingVectorizer(token_pattern=r"\S+", strip_accents="ascii", norm="l1"),
        HashingVectorizer(analyzer="char_wb", ngram_range=(2, 3), n_features=2**30),
        TfidfVectorizer(preprocessor=str.swapcase, ngram_range=(1, 2)),
        TfidfVectorizer(token_pattern="[^e]+|e", ngram_range=(1, 3), stop_words=["nd caf"]),
        HashingVectorizer(analyzer=lambda text: text.split(" ")),
    ]
    return [(step.fit(PHRASES), accelerate(step)[0]) for step in steps]


def check_texts(data):
    """The first byte picks a vectorizer, and whether to mend the UTF-8 of the rest."""
    mode, texts = data[0] if data else 0, data[1:].split(SEPARATOR)
    step, twin = vectorizers()[mode // 2 % len(vectorizers())]
    texts = [text.decode(errors="ignore").encode() for text in texts] if mode & 1 else texts
    try:
        expected = step.transform(texts)
    except UnicodeDecodeError:
        with contextlib.suppress(UnicodeDecodeError):
            twin.transform(exact_arrow(texts))
            raise AssertionError("bad UTF-8 was taken") from None
    else:
        assert same_bits(twin.transform(exact_arrow(texts)), expected)


def exact_arrow(cells):
    """Arrow's own buffers are padded, which would hide a read past the end from the sanitizer."""
    import pyarrow as pa

    data = np.frombuffer(b"".join(cells), np.uint8).copy()
    offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(cells), [None, *map(pa.py_buffer, (offsets, data))]
    )


def text_seeds():
    return [bytes([mode]) + SEPARATOR.join(map(str.encode, PHRASES)) for mode in range(18)]


def check_vocabulary(data):
    cells = data.split(SEPARATOR)
    places = {term: place for place, term in enumerate(dict.fromkeys(cells[::2]))}
    ((terms, offsets),) = chunks_of(arrow_behind(exact_arrow(list(places))), binary=True)
    (chunk,) = chunks_of(arrow_behind(exact_arrow(cells)), binary=True)
    found = Vocabulary(terms, offsets, list(places.values())).find(*chunk)
    assert found.tolist() == [places.get(cell, -1) for cell in cells]


def vocabulary_seeds():
    return [
        SEPARATOR.join(b"a" * (size // 2) for size in range(start, start + 9))
        for start in (0, 46, 80)
    ]


TAKES = [
    Signature("text"),
    Signature("table"),
    Signature("dicts"),
    Signature("table", ("a", "b"), {"a": "number", "b": "timestamp"}),
    Signature("matrix", ("a",)),
]


def tables(readers):
    """The first byte picks the reader and the model. Whatever is read must be sound in Arrow."""

    def check(data):
        number, model = divmod(data[0] if data else 0, len(TAKES))
        read, _ = readers[number % len(readers)]
        with contextlib.suppress(sw.DataError):
            for table in read(data[1:], TAKES[model]):
                if isinstance(table, Table):
                    table.features.validate()
                    assert list(table.errors) == sorted(set(table.errors) & set(range(len(table))))
                    assert table.ids is None or len(table.ids) == len(table)

    def seeds():
        for number, (_, made) in enumerate(readers):
            for model, seed in itertools.product(range(len(TAKES)), made()):
                yield bytes([number * len(TAKES) + model]) + seed

    return check, seeds


def table_body(format):
    return lambda data, signature: [FORMATS[format].decode_table(data, "", Reading(), signature)]


def table_file(format):
    def read(data, signature):
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            source = open_source(file.name, format, signature=signature)
            whole = list(iter_marked(source, source.files[0]))
            parts, _ = read_in_spans(source, len(data) // 3 + 1)
        if source.plan.is_table and format != "parquet":
            assert sum(map(len, parts)) == sum(map(len, whole))
        return whole

    return read


def object_seeds():
    yield b'{"id": 1, "a": 1.5, "b": "2024-05-01"}\n{"id": 2, "a": null, "c": [{"d": "e"}]}\n'
    yield b'"late goal"\r\n\n{"text": "\\u00e9"}'


def document_seeds():
    yield b'{"instances": [{"id": "x", "a": 1, "b": "2024-05-01T10:00Z"}, {"a": NaN}, "text"]}'


def parquet_seeds():
    columns = {"id": [1, 2], "a": [1, None], "b": ["2024-05-01", "x"], "c": [["u"], []]}
    for options in ({"compression": "none", "store_schema": False}, {"data_page_version": "2.0"}):
        pq.write_table(pa.table(columns), stream := io.BytesIO(), row_group_size=1, **options)
        yield stream.getvalue()


STORED = Path(__file__).parents[1] / "stored"
TAR_TYPES = [
    tarfile.REGTYPE,
    tarfile.DIRTYPE,
    tarfile.SYMTYPE,
    tarfile.LNKTYPE,
    tarfile.FIFOTYPE,
]


def tarred(data):
    """Members are given as type and name, then content or target. They get their checksums here."""
    pieces, stream = data.split(SEPARATOR), io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for head, content in zip(pieces[::2], pieces[1::2], strict=False):
            member = tarfile.TarInfo(os.fsdecode(head[1:]))
            member.type = TAR_TYPES[head[0] % len(TAR_TYPES) if head else 0]
            if member.isfile():
                member.size = len(content)
            else:
                member.linkname = os.fsdecode(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def check_archive(data):
    """An archive unpacks to plain files inside its folder, or raises ModelError."""
    # No name may climb further than the folders above the model's, even if unpacking is at fault.
    if data.count(b"..") > 3 or re.search(rb"(?:^.|\|\|\|).?/", data, re.S):
        return
    with TemporaryDirectory() as top:
        archive, folder = Path(top, "model.tar"), Path(top, "a/b/c/model")
        archive.write_bytes(tarred(data[1:]) if data[:1] == b"\1" else data[1:])
        with contextlib.suppress(sw.ModelError):
            unpack(archive, folder)
            read_manifest(folder)
        for path in Path(top).rglob("*"):
            assert path == archive or path.is_relative_to(folder) or folder.is_relative_to(path)
            assert not path.is_symlink()
            assert path.is_file() or path.is_dir()


def archive_seeds():
    manifest = json.loads((STORED / "model-v1/sparsewire.json").read_bytes())
    yield b"\1\0sparsewire.json" + SEPARATOR + json.dumps(manifest).encode()
    members = [b"\1code", b"", b"\0code/a.py", b"x = 1", b"\2b.py", b"code/a.py", b"\3c", b"b.py"]
    yield b"\1" + SEPARATOR.join([*members, b"\2lib", b"code", b"\2code/up", b"../c"])
    yield b"\0" + gzip.compress(tarred(SEPARATOR.join(members)), mtime=0)
    yield b"\0" + tarred(SEPARATOR.join(members))[:3072]


def check_job_manifest(data):
    """A manifest raises JobError, or can be used and is the same once it is stored again."""
    with TemporaryDirectory() as folder:
        Path(folder, "job.json").write_bytes(data)
        save_tasks(TaskList([Task([])], [], f"{folder}/out/"), f"{folder}/tasks.json")
        try:
            job = load_manifest(folder)
        except (sw.JobError, OSError):
            return
        assert len(job.pending_tasks) == len(job.state.pending)
        assert all("/" not in task.output for task in job.tasks)
        if job.old is None:
            save_manifest(job, overwrite=True)
            assert repr(load_manifest(folder)) == repr(job)


def job_manifest_seeds():
    stored = json.loads((STORED / "job-v1/job.json").read_bytes())
    yield json.dumps(stored).encode()
    stored["collecting"] |= {"replaces": {"a.out": "1"}, "kept": "data/kept.arrows"}
    yield json.dumps(stored | {"version": 2, "pieces": "pieces.json", "pending": [0]}).encode()
    plan = {key: stored[key] for key in ("name", "run", "runner", "transport")} | {"model": None}
    state = {"tasks": "tasks.json", "pending": [0], "output": {"written": {"a.out": "1"}}}
    yield json.dumps({"version": 3, "plan": plan, "state": state}).encode()


SMALL = random_csr(3, 4, density=0.5)
FRAME = pd.DataFrame({"a": [1.5, 2], "b": pd.Categorical([3, 4]), "c": pd.array([1, None])})
LAYOUTS = [SMALL.asformat(name) for name in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")]
ARCHIVES = [saved(sp.save_npz, X) for X in LAYOUTS[:5]]
SPARSE_JSON = b'{"data": {"features": {"keys": [1], "shape": [2], "values": [1.5]}}}'

TARGETS = {
    "tasks": (check_tasks, task_seeds),
    "recordio": records("recordio"),
    "tfrecord": records("tfrecord"),
    "libsvm": (check_libsvm, libsvm_seeds),
    "csv": (check_plain_csv, plain_csv_seeds),
    "csv-quotes": (check_quotes, csv_file_seeds),
    "csv-files": (check_csv_files, csv_file_seeds),
    "replies": (check_replies, reply_seeds),
    "arrays": one_of(
        [
            (body("npy"), [saved(np.save, SMALL.toarray())]),
            (body("npz"), ARCHIVES[:1]),
            (read_zipped, [unzipped(sw.encode(SMALL, "npz", labels=SMALL))]),
            (read_zipped, [unzipped(archive) for archive in ARCHIVES]),
            (body("mtx"), [saved(scipy.io.mmwrite, X) for X in (SMALL, SMALL.toarray())]),
        ]
    ),
    "pickles": one_of(
        [
            (
                pickled.load,
                [pickle.dumps(X, protocol) for X in (*LAYOUTS, np.eye(2)) for protocol in (0, 2, 5)]
                + [saved(lambda stream, X: joblib.dump(X, stream), SMALL)]
                + [
                    pickle.dumps(X) for X in (FRAME, (FRAME[["a"]], FRAME["b"]), (SMALL, [1, 2, 3]))
                ],
            )
        ]
    ),
    "lmdb": one_of([(read_lmdb, list(lmdb_seeds()))]),
    "ragged": (check_ragged, ragged_seeds),
    "lines": tables(
        [
            (table_body("json"), document_seeds),
            *itertools.product(map(table_body, ["jsonlines", "text"]), [object_seeds]),
            *itertools.product(map(table_file, ["jsonlines", "text"]), [object_seeds]),
        ]
    ),
    "parquet": tables([(read("parquet"), parquet_seeds) for read in (table_body, table_file)]),
    "archives": (check_archive, archive_seeds),
    "manifests": (check_job_manifest, job_manifest_seeds),
    "neighbours": (check_neighbours, neighbour_seeds),
    "texts": (check_texts, text_seeds),
    "trees": (check_trees, tree_seeds),
    "vocabulary": (check_vocabulary, vocabulary_seeds),
    "requests": one_of(
        [
            (body("csv", n_features=2), [b"1,2.5\r\n-3e4,nan\n"]),
            (body("json"), [b"[[1, 2.5], [0, 3]]", b'{"instances": [%s]}' % SPARSE_JSON]),
            (body("jsonlines"), [SPARSE_JSON + b"\n\n" + SPARSE_JSON, b'{"features": [1, 2]}']),
            (read_named, [wire.example(a=[1.5], b=[2], id=[b"x"])]),
        ]
    ),
}

if __name__ == "__main__":
    name, corpus, *options = sys.argv[1:]
    check, seeds = TARGETS[name]
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *options], check)
    atheris.Fuzz()
