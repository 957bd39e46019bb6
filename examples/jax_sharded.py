"""A linear classifier in plain JAX, with each batch sharded over all devices.

python examples/jax_sharded.py records
"""

import sys

import digits
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rows = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
training = digits.read(sys.argv[1], "train").shuffle().batch(64, drop_last=True)
training = training.to_jax(("image", "label"), sharding=rows, rank="auto")
test = digits.read(sys.argv[1], "test").batch(256)
test = test.to_jax(("image", "label", "valid"), sharding=rows, rank="auto", remainder="mask")


def logits(weights: jax.Array, images: jax.Array) -> jax.Array:
    return images.reshape(len(images), -1) @ weights


def loss(weights: jax.Array, images: jax.Array, labels: jax.Array) -> jax.Array:
    return -(jax.nn.log_softmax(logits(weights, images)) * jax.nn.one_hot(labels, 10)).sum(axis=1).mean()


@jax.jit
def step(weights: jax.Array, images: jax.Array, labels: jax.Array) -> jax.Array:
    return weights - 0.01 * jax.grad(loss)(weights, images, labels)


weights = jnp.zeros((28 * 28, 10))
for epoch in range(2):
    for images, labels in training:
        weights = step(weights, images, labels)
        if jax.default_backend() == "cpu":  # XLA can deadlock there when many steps with collectives are queued.
            weights.block_until_ready()
    correct = sum(int(((logits(weights, x).argmax(1) == y) & valid).sum()) for x, y, valid in test)
    print(f"epoch {epoch}: test accuracy {correct / len(test.dataset):.2%}")
