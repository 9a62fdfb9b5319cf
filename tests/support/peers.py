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


def tensorflow_write(X, path, tuned=False):
    """With Examples built as TensorFlow's tutorial does, or `tuned`: filled in place from lists."""
    import tensorflow as tf

    def nested(indices, values):
        features = {
            "indices": tf.train.Feature(int64_list=tf.train.Int64List(value=indices)),
            "values": tf.train.Feature(float_list=tf.train.FloatList(value=values)),
        }
        return tf.train.Example(features=tf.train.Features(feature=features))

    def in_place(indices, values):
        example = tf.train.Example()
        features = example.features.feature
        features["indices"].int64_list.value.extend(indices.tolist())
        features["values"].float_list.value.extend(values.tolist())
        return example

    build = in_place if tuned else nested
    with tf.io.TFRecordWriter(str(path)) as writer:
        for start, end in itertools.pairwise(X.indptr.tolist()):
            writer.write(build(X.indices[start:end], X.data[start:end]).SerializeToString())


def tensorflow_read(path, width, tuned=False):
    """With a SparseFeature, or `tuned`: as two ragged features, which spares TensorFlow a sort."""
    import tensorflow as tf

    def sparse(batch):
        spec = {"X": tf.io.SparseFeature("indices", "values", tf.float32, width)}
        X = tf.io.parse_example(batch, spec)["X"]
        rows = tf.RaggedTensor.from_value_rowids(
            X.values, X.indices[:, 0], X.dense_shape[0], validate=False
        )
        return X.values, X.indices[:, 1], rows.row_lengths()

    def ragged(batch):
        spec = {"indices": tf.io.RaggedFeature(tf.int64), "values": tf.io.RaggedFeature(tf.float32)}
        parsed = tf.io.parse_example(batch, spec)
        return parsed["values"].values, parsed["indices"].values, parsed["values"].row_lengths()

    records = tf.data.TFRecordDataset(str(path), buffer_size=8 << 20).batch(4096)
    batches = records.map(ragged if tuned else sparse).as_numpy_iterator()
    data, indices, lengths = map(np.concatenate, zip(*batches, strict=True))
    return sp.csr_matrix((data, indices, np.append(0, lengths.cumsum())), (len(lengths), width))
