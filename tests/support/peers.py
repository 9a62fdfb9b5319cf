"""Reading and writing as users of SDK v2 and TensorFlow do. The benchmark times these too."""

import io
import itertools

import numpy as np
import scipy.sparse as sp


def sdk_encode(X, labels=None):
    from sagemaker.amazon.common import write_spmatrix_to_sparse_tensor

    stream = io.BytesIO()
    write_spmatrix_to_sparse_tensor(stream, X, labels)
    return stream.getvalue()


def sdk_decode(body):
    from sagemaker.amazon.common import read_records

    values = [record.features["values"] for record in read_records(io.BytesIO(body))]
    kind = values[0].WhichOneof("value")
    tensors = [getattr(value, kind) for value in values]
    indptr = np.cumsum([0, *(len(tensor.keys) for tensor in tensors)])
    chain = itertools.chain.from_iterable
    data = np.fromiter(chain(t.values for t in tensors), kind.removesuffix("_tensor"), indptr[-1])
    indices = np.fromiter(chain(t.keys for t in tensors), np.int32, indptr[-1])
    return sp.csr_matrix((data, indices, indptr), shape=(len(tensors), tensors[0].shape[0]))


def tensorflow_write(X, path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for start, end in itertools.pairwise(X.indptr.tolist()):
            example = tf.train.Example()
            features = example.features.feature
            features["indices"].int64_list.value.extend(X.indices[start:end].tolist())
            features["values"].float_list.value.extend(X.data[start:end].tolist())
            writer.write(example.SerializeToString())


def tensorflow_read(path, width):
    import tensorflow as tf

    spec = {"indices": tf.io.RaggedFeature(tf.int64), "values": tf.io.RaggedFeature(tf.float32)}
    records = tf.data.TFRecordDataset(str(path), buffer_size=8 << 20).batch(4096)
    batches = list(records.map(lambda batch: tf.io.parse_example(batch, spec)))
    data = np.concatenate([batch["values"].values for batch in batches])
    indices = np.concatenate([batch["indices"].values for batch in batches])
    indptr = np.concatenate([[0], *(batch["values"].row_lengths() for batch in batches)]).cumsum()
    return sp.csr_matrix((data, indices, indptr), shape=(len(indptr) - 1, width))
