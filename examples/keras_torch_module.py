"""A torch.nn.Module inside a Keras model, fed from TFRecords without TensorFlow.

KERAS_BACKEND=torch python examples/keras_torch_module.py records
"""

import sys

import digits
import keras


class Classifier(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.convnet = keras.layers.TorchModuleWrapper(digits.torch_convnet())

    def call(self, images: keras.KerasTensor) -> keras.KerasTensor:
        return self.convnet(images)


training = digits.read(sys.argv[1], "train", channels_first=True).shuffle().batch(64).to_keras("image", "label")
test = digits.read(sys.argv[1], "test", channels_first=True).batch(256).to_keras("image", "label")

model = Classifier()
model.compile("nadam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(training, epochs=2, verbose=2)
print(f"test accuracy {model.evaluate(test, verbose=0)[1]:.2%}")
