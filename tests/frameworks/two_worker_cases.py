"""test_keras.py runs this as each of two workers of a MultiWorkerMirroredStrategy, and checks what they print.

Keras 3.16 can only predict under that strategy. Its `fit` and `evaluate` fail there, whatever their input.
"""

import json
import sys

import numpy as np
from hiding import import_keras

import headrace as hr

keras = import_keras("tensorflow")
strategy = sys.modules["tensorflow"].distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    identity = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])


def batches(count):
    return hr.from_arrays({"x": np.arange(count, dtype=np.float32)[:, None]}).batch(4)


def distributed(count):
    steps = strategy.experimental_distribute_dataset(batches(count).to_tensorflow("x", rank="auto"))
    pieces = [piece for step in steps for piece in strategy.experimental_local_results(step)]
    return np.concatenate(pieces).ravel().tolist()


def predicted(data):
    return identity.predict(data, verbose=0).ravel().tolist()


results = {
    "distributed": {count: distributed(count) for count in (32, 29)},
    # The second worker has no sample for the last step.
    "predicted from to_keras": predicted(batches(25).to_keras("x", rank="auto")),
    "predicted from to_tensorflow": predicted(batches(32).to_tensorflow("x", rank="auto")),
}
print(json.dumps(results))
