"""Writes folders as Meta-Dataset's converter does, with TensorFlow."""

import json

import numpy as np
from support import encoded, example, write_records

SPLITS = ("TRAIN", "VALID", "TEST")


def tagged_image(label, number):
    """A lossless image of 8 by 8 pixels whose colour says which record it is. See `tag_of`."""
    return encoded(np.full((8, 8, 3), (label % 256, label // 256, number % 256), np.uint8), "PNG")


def tag_of(pixels):
    """The class and the number within it, from a decoded `tagged_image`."""
    low, high, number = np.asarray(pixels)[0, 0].tolist()
    return low + 256 * high, number


def write_meta_dataset(
    folder, counts, splits=None, *, superclasses=None, graphs=None, image=tagged_image, embedding=None, name="toy"
):
    """Returns the folder.

    Args:
        counts: The number of images in each class, by absolute id.
        splits: The numbers of classes, or of superclasses, in train, valid and test. By default all are in train.
        superclasses: The number of classes in each, for a bi-level spec.
        graphs: For a hierarchical spec: for each split, a mapping of each inner node's name to its children. A child
            is such a name, or a class id. A class is named `f"n{id:08}"`.
        image: Gives the bytes for a class id and a number within the class.
        embedding: Likewise gives floats, for the variant with precomputed features.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for label, count in enumerate(counts):
        if embedding:
            rows = [{"image/embedding": embedding(label, n), "image/class/label": label} for n in range(count)]
        else:
            rows = [{"image": image(label, n), "label": label} for n in range(count)]
        write_records(folder / f"{label}.tfrecords", [example(**row) for row in rows])
    spec = spec_for(counts, splits, superclasses=superclasses, graphs=graphs, name=name)
    (folder / "dataset_spec.json").write_text(json.dumps(spec, indent=2))
    return folder


def spec_for(counts, splits=None, *, superclasses=None, graphs=None, name="toy"):
    if graphs is not None:
        fields = _hierarchical(counts, graphs)
    else:
        sizes = dict(zip(SPLITS, splits or (len(superclasses or counts), 0, 0), strict=True))
        fields = {"images_per_class": _by_id(counts), "class_names": _by_id(f"class{n}" for n in range(len(counts)))}
        if superclasses is None:
            fields |= {"classes_per_split": sizes, "__class__": "DatasetSpecification"}
        else:
            assert sum(superclasses) == len(counts)
            fields |= {
                "superclasses_per_split": sizes,
                "classes_per_superclass": _by_id(superclasses),
                "superclass_names": _by_id(f"super{n}" for n in range(len(superclasses))),
                "__class__": "BiLevelDatasetSpecification",
            }
    return {"name": name, **fields, "path": "/path/to/records", "file_pattern": "{}.tfrecords"}


def _by_id(values):
    return {str(id): value for id, value in enumerate(values)}


def _hierarchical(counts, graphs):
    def wn_id(node):
        return node if isinstance(node, str) else f"n{node:08}"

    def leaves(graph, node):
        return {leaf for child in graph[node] for leaf in leaves(graph, child)} if node in graph else {node}

    subgraphs, images = {}, {}
    for split, graph in zip(SPLITS, [*graphs, {}, {}], strict=False):
        nodes = dict.fromkeys([*graph, *(child for children in graph.values() for child in children)])
        images[split] = {wn_id(node): sum(counts[leaf] for leaf in leaves(graph, node)) for node in nodes}
        subgraphs[split] = [
            {
                "wn_id": wn_id(node),
                "words": f"kind of {node}",
                "children_ids": [wn_id(child) for child in graph.get(node, ())],
                "parents_ids": [parent for parent, children in graph.items() if node in children],
            }
            for node in nodes
        ]
    return {
        "split_subgraphs": subgraphs,
        "images_per_class": images,
        "class_names": _by_id(map(wn_id, range(len(counts)))),
        "__class__": "HierarchicalDatasetSpecification",
    }
