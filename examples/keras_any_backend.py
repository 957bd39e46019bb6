"""Keras on the torch, JAX or TensorFlow backend.

KERAS_BACKEND=jax python examples/keras_any_backend.py records
"""

import sys

import digits
import keras

training = digits.read(sys.argv[1], "train").shuffle().batch(64).to_keras(x="image", y="label")
test = digits.read(sys.argv[1], "test").batch(256).to_keras(x="image", y="label")

convolutions = [keras.layers.Conv2D(channels, 3, strides=2, activation="relu") for channels in (32, 64)]
model = keras.Sequential([*convolutions, keras.layers.Flatten(), keras.layers.Dense(10)])
model.compile("nadam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
history = model.fit(training, validation_data=test, epochs=2, verbose=2)
print(f"test accuracy {history.history['val_accuracy'][-1]:.2%}")
