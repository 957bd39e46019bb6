"""Files that other people wrote give TensorFlow's values."""

import pytest
from support import needs_shared, shared_files, tensorflow

import headrace as hr

pytestmark = needs_shared
FILES = shared_files("**/*.tfrecord*")


def payloads(path):
    compression = "GZIP" if path.suffix == ".gz" else ""
    return list(tensorflow().data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def leaves(value):
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves(value.tolist()) if hasattr(value, "tolist") else [value]


@pytest.mark.parametrize("path", FILES)
def test_payloads(path):
    assert [sample["record"] for sample in hr.read_tfrecord(path, "raw")] == payloads(path)


@pytest.mark.parametrize("path", FILES)
def test_values(path):
    tf, records = tensorflow(), payloads(path)
    if path.name.startswith("morris"):
        with pytest.raises(ValueError, match='features="raw"'):
            hr.read_tfrecord(path)
        return
    messages = [tf.train.SequenceExample.FromString(record) for record in records]
    context = {key for message in messages for key in message.context.feature}
    lists = {key for message in messages for key in message.feature_lists.feature_list}
    dataset = hr.read_tfrecord(path)
    assert set(dataset.schema) == context | lists

    def specs(keys):
        dtypes = {key: str(dataset.schema[key].dtype).replace("bytes", "string") for key in keys}
        return {key: tf.io.RaggedFeature(tf.as_dtype(dtype)) for key, dtype in dtypes.items()}

    theirs_context, theirs_lists, _ = tf.io.parse_sequence_example(records, specs(context), specs(lists))
    ours = dataset.batch(len(dataset))[0]
    for key, theirs in {**theirs_context, **theirs_lists}.items():
        assert list(map(leaves, ours[key])) == list(map(leaves, theirs.to_list())), key
        if key in lists:
            assert list(map(len, ours[key])) == theirs.row_lengths().numpy().tolist()
