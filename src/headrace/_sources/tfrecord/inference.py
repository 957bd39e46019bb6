"""Works out a schema from some records, and the schema that would also fit one more."""

from collections.abc import Sequence

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.schema import Feature, Schema

LIST_SUFFIX = "[]"
"""Names the feature list of a SequenceExample whose context has a feature with the same key."""

KINDS = {"bytes": 1, "float32": 2, "int64": 3}
_DTYPES = {kind: dtype for dtype, kind in KINDS.items()}


def infer_schema(records: Blobs) -> dict[str, Feature]:
    """Leaves out records that do not parse. The columns are sorted, as writers order keys at random."""
    parsed, features = _native.survey_examples(records.arrays)
    context_keys = {key for key, is_list, *_ in features if not is_list}
    schema = {}
    for key, is_list, kind, holders, fewest, most in features:
        is_regular = fewest == most > 0 and (is_list or holders == parsed)
        shape = (None,) if not is_regular else (most,) if most > 1 else ()
        name = key.decode(errors="surrogateescape") + (LIST_SUFFIX if is_list and key in context_keys else "")
        # A feature that never has a kind has no values either, so any dtype describes it.
        schema[name] = Feature(_DTYPES.get(kind, "float32"), (None, *shape) if is_list else shape)
    return dict(sorted(schema.items()))


def features_to_paste(schema: Schema, found: Schema, misfits: Sequence[str]) -> str:
    """Loosens the `misfits` so that they also take a record whose schema is `found`."""
    loosened = dict(schema)
    for name in misfits:
        features = [features[name] for features in (schema, found) if name in features]
        shapes = [feature.shape or () for feature in features]
        nested = any(len(shape) > 1 and shape[0] is None for shape in shapes)
        loosened[name] = Feature(features[0].dtype, (None, None) if nested else (None,))
    return format_features(loosened)


def format_features(schema: Schema) -> str:
    return "features={\n" + "".join(f"    {name!r}: {feature},\n" for name, feature in schema.items()) + "}"
