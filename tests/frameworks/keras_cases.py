"""Run by test_keras.py once for each backend, as a process can have only one."""

import json
import os

import numpy as np
import pytest
from docstrings import described, docstring, parameters_of, run_examples
from frameworks.examples import accuracy_of
from frameworks.hiding import import_keras

import headrace as hr
from headrace._api.keras.adapter import KerasData

BACKEND = os.environ["KERAS_BACKEND"]
keras = import_keras(BACKEND)

COUNT, SIZE, STEPS = 22, 4, 6
TABLE = hr.from_arrays({"id": np.arange(COUNT), "x": np.arange(COUNT, dtype=np.float32)[:, None], "w": np.ones(COUNT)})
SHUFFLED = TABLE.shuffle()
STREAM = [int(id) for epoch in range(5) for id in SHUFFLED.to_numpy("id", epoch=epoch)]

KERAS_VERSION = tuple(int(number) for number in keras.__version__.split(".")[:2])
WARNINGS_OF_OLD_KERAS = []
if KERAS_VERSION < (3, 16):  # These warn of any resumed epoch, and some index tensors in a deprecated way.
    WARNINGS_OF_OLD_KERAS = ["ignore:Your input ran out of data", "ignore:Using a non-tuple sequence"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:This replays", *WARNINGS_OF_OLD_KERAS)


class Recorder(keras.layers.Layer):
    """Writes the ids that training steps see into its own weights, which works inside compiled steps too."""

    def build(self, shape):
        self.seen = self.add_weight(shape=(200,), initializer="zeros", trainable=False)
        self.count = self.add_weight(shape=(), initializer="zeros", trainable=False, dtype="int32")

    def call(self, x, training=False):
        if training:
            self.seen.assign(
                keras.ops.slice_update(self.seen.value, keras.ops.reshape(self.count.value, (1,)), x[:, 0])
            )
            self.count.assign_add(keras.ops.shape(x)[0])
        return x

    def compute_output_shape(self, shape):
        return shape


def new_model(steps_per_execution=1):
    model = keras.Sequential([Recorder(), keras.layers.Dense(1, kernel_initializer="ones")])
    optimizer = keras.optimizers.SGD(0.0)
    model.compile(optimizer, "mae", weighted_metrics=["mae"], steps_per_execution=steps_per_execution)
    return model


def trained_on(model):
    recorder = model.layers[0]
    return keras.ops.convert_to_numpy(recorder.seen)[: int(recorder.count.numpy())].astype(int).tolist()


class Crash(keras.callbacks.Callback):
    def __init__(self, executions):
        super().__init__()
        self.left = executions

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise InterruptedError


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_fit_gets_each_epoch_in_turn_with_validation(steps_per_execution):
    model, data = new_model(steps_per_execution), SHUFFLED.batch(SIZE).to_keras("x", "id")
    reads_length = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: (len(data), data.num_batches))
    validation = TABLE.batch(5).to_keras("x", "id")
    history = model.fit(data, validation_data=validation, epochs=2, verbose=0, callbacks=[reads_length])
    model.fit(data, verbose=0)
    assert (trained_on(model), history.params["steps"], len(data)) == (STREAM[: 3 * COUNT], STEPS, STEPS)
    assert history.history["val_loss"] == [0, 0]


def test_evaluate_and_predict():
    model = new_model()
    assert model.predict(TABLE.batch(SIZE).to_keras("x"), verbose=0)[:, 0].tolist() == list(range(COUNT))
    for options in ({}, {"remainder": "mask"}):
        data = TABLE.batch(SIZE).to_keras("x", "w", sample_weight="w", **options)
        error = model.evaluate(data, verbose=0, return_dict=True)["mae"]
        assert error == pytest.approx(np.abs(np.arange(COUNT) - 1).mean())


def plain_model(**options):
    """It predicts x, so its error on a sample is x when y is 0."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mae", **options)
    return model


def test_masked_samples_are_in_no_loss_and_no_metric():
    damaged = {1, 4, 5, 6, 7}  # The second batch has nothing left.
    table = TABLE.transform("id", lambda id: 0 // (int(id) not in damaged))
    data = table.batch(SIZE).to_keras("x", "id", on_error="mask", remainder="mask")
    model, position = plain_model(metrics=["mae"]), data.callback()
    mean = np.mean([id for id in range(COUNT) if id not in damaged])
    history = model.fit(data, verbose=0, callbacks=[position]).history
    assert [*history["loss"], *history["mae"], *model.evaluate(data, verbose=0)] == pytest.approx([mean] * 4)
    assert position.state_dict().items() >= {"epoch": 1, "delivered": 0}.items()


def test_class_weight_counts_in_training_only():
    labelled = hr.from_arrays({"x": np.full((10, 1), 3, np.float32), "y": np.arange(10) // 8}).batch(SIZE)
    model = plain_model()
    for options in ({}, {"remainder": "mask"}):
        data, validation = (labelled.to_keras("x", "y", **options) for _ in range(2))
        history = model.fit(data, validation_data=validation, class_weight={1: 9.0}, verbose=0).history
        assert history["loss"] + history["val_loss"] == pytest.approx([(8 * 3 + 2 * 2 * 9) / 10, (8 * 3 + 2 * 2) / 10])
    with pytest.raises(ValueError, match="not both"):
        model.fit(TABLE.batch(SIZE).to_keras("x", "id", "w"), class_weight={1: 9.0}, verbose=0)
    with pytest.raises(ValueError, match=r"to_keras\(sample_weight="):
        model.evaluate(data, sample_weight=np.ones(10), verbose=0)


@pytest.mark.skipif(BACKEND != "jax", reason="only on JAX does one process split its batches")
def test_masks_under_a_distribution():
    data = TABLE.transform("id", lambda id: 0).batch(SIZE).to_keras
    with keras.distribution.DataParallel().scope():
        results = plain_model(weighted_metrics=["mae"]).evaluate(data("x", "id", remainder="mask"), verbose=0)
        assert results == pytest.approx([(COUNT - 1) / 2] * 2)
        ones = hr.from_arrays({"x": np.ones((10, 1), np.float32), "y": np.zeros(10), "id": np.arange(10)})
        damaged = ones.map(lambda sample: {**sample, "id": 1 // (int(sample["id"]) - 3)}).batch(4)
        masked = damaged.to_keras("x", "y", remainder="mask", on_error="mask")
        model = plain_model()
        losses = [model.evaluate(masked, verbose=0), *model.fit(masked, verbose=0).history["loss"]]
        assert losses == pytest.approx([1, 1])
        with pytest.raises(ValueError, match="weighted_metrics"):
            plain_model(metrics=["mae"]).evaluate(data("x", "id", remainder="mask"), verbose=0)
        with pytest.raises(ValueError, match="remainder"):
            plain_model().evaluate(TABLE.batch(8).to_keras("x", "id", rank=0, world_size=4), verbose=0)


def test_steps_per_epoch_of_the_loader_or_of_fit():
    model = new_model()
    model.fit(SHUFFLED.batch(SIZE).to_keras("x", "id", steps_per_epoch=4), epochs=3, verbose=0)
    assert trained_on(model) == STREAM[:48]
    model, endless = new_model(), SHUFFLED.repeat().batch(SIZE)
    data = endless.to_keras("x", "id")
    position = data.callback()
    model.fit(data, epochs=3, steps_per_epoch=4, verbose=0, callbacks=[position])
    assert trained_on(model) == [id for batch in endless.take(12) for id in batch["id"]]
    assert position.state_dict()["delivered"] == 48


@pytest.mark.parametrize(("steps_per_execution", "executions"), [(1, 8), (1, 6), (2, 4)])
def test_a_resumed_run_goes_on_from_the_trained_steps(tmp_path, steps_per_execution, executions):
    data = SHUFFLED.batch(SIZE).to_keras("x", "id")
    callbacks = [data.callback(tmp_path / "position.json", save_freq=2), Crash(executions)]
    with pytest.raises(InterruptedError):
        new_model(steps_per_execution).fit(data, epochs=3, verbose=0, callbacks=callbacks)

    state = json.loads((tmp_path / "position.json").read_text())
    model, data = new_model(steps_per_execution), SHUFFLED.batch(SIZE).to_keras("x", "id")
    data.loader.load_state_dict(state)
    model.fit(data, initial_epoch=state["epoch"], epochs=3, verbose=0, callbacks=[data.callback(tmp_path / "end.json")])
    assert trained_on(model) == STREAM[COUNT + (steps_per_execution * executions - STEPS) * SIZE : 3 * COUNT]
    assert json.loads((tmp_path / "end.json").read_text()).items() >= {"epoch": 3, "delivered": 0}.items()


@pytest.mark.parametrize("steps_per_execution", [1, 8])
def test_building_the_model_uses_up_no_batch_even_if_it_is_the_last(steps_per_execution):
    model, data = new_model(steps_per_execution), SHUFFLED.batch(SIZE).to_keras("x", "id")
    data.loader.seek(STEPS - 1)
    model.fit(data, epochs=2, verbose=0)
    assert trained_on(model) == STREAM[(STEPS - 1) * SIZE : 2 * COUNT]


class WithUnusedLayer(keras.Model):
    def __init__(self):
        super().__init__()
        self.unused = keras.layers.Dense(1)

    def build(self, shape):
        self.built = True

    def call(self, x):
        return x


def test_building_the_model_to_predict_begins_no_epoch():
    partly_built = WithUnusedLayer()
    partly_built.build((None, 1))
    for model in (new_model(), partly_built):
        predictions = model.predict(SHUFFLED.batch(COUNT).to_keras("x"), verbose=0)
        assert predictions[:, 0].tolist() == STREAM[:COUNT]


@pytest.mark.parametrize("step_passed", [0, 3], ids=["the first, as in Keras 3.7", "the last"])
def test_the_callback_counts_a_whole_execution(step_passed):
    data = SHUFFLED.batch(SIZE).to_keras("x", "id")
    position = data.callback()
    position.set_model(new_model(steps_per_execution=4))
    list(data.loader)
    position.on_train_batch_end(step_passed)
    assert position.state_dict()["delivered"] == 4 * SIZE


def test_the_callback_passes_initial_epoch_on():
    model, data = new_model(), SHUFFLED.batch(SIZE).to_keras("x", "id")
    model.fit(data, initial_epoch=2, epochs=3, verbose=0, callbacks=[data.callback()])
    assert trained_on(model) == STREAM[2 * COUNT : 3 * COUNT]


def test_several_inputs_by_name():
    inputs = {name: keras.Input((1,), name=name) for name in ("first", "second")}
    model = keras.Model(inputs, inputs["first"] + 2 * inputs["second"])
    data = TABLE.batch(SIZE).to_keras({"first": "x", "second": "x"})
    assert model.predict(data, verbose=0)[:, 0].tolist() == list(range(0, 3 * COUNT, 3))


def test_an_iterable_of_pairs_needs_no_names_and_a_generator_loses_nothing():
    pairs = [(batch["x"], batch["id"]) for batch in TABLE.batch(SIZE)]
    model = new_model()
    model.fit(hr.from_iterable(pairs, batched=True).to_keras(), epochs=2, verbose=0)
    assert trained_on(model) == list(range(COUNT)) * 2
    model = new_model()
    model.fit(hr.from_iterable(iter(pairs), batched=True).to_keras(), verbose=0)
    assert trained_on(model) == list(range(COUNT))


@pytest.mark.skipif(BACKEND != "torch", reason="only torch tensors have an address")
def test_the_model_gets_the_loaders_memory(monkeypatch):
    import torch

    data, sent, seen = TABLE.batch(SIZE).to_keras("x", "id", device="cpu"), [], []
    from_numpy, model = torch.from_numpy, new_model()
    monkeypatch.setattr(torch, "from_numpy", lambda array: sent.append(array) or from_numpy(array))
    model.build((None, 1))
    model.layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.predict(data, verbose=0)
    inputs = sorted((array for array in sent if array.ndim == 2), key=np.min)
    assert [tensor.data_ptr() for tensor in seen] == [x.ctypes.data for x in inputs]


def test_what_keras_cannot_take_is_explained():
    with pytest.raises(ValueError, match=r"batch\(size\)"):
        TABLE.to_keras("x")
    with pytest.raises(ValueError, match="Did you mean 'id'"):
        TABLE.batch(2).to_keras("x", "idd")
    with pytest.raises(TypeError, match="column to use as x"):
        TABLE.batch(2).to_keras()
    if BACKEND != "tensorflow":
        for column, fix in (([b"a", b"b"], "Decode it"), ([[1], []], "pad")):
            with pytest.raises(TypeError, match=f"column 'x'.*{fix}"):
                new_model().predict(hr.from_arrays({"x": column}).batch(2).to_keras("x"), verbose=0)


def test_diagnose_takes_a_compiled_model_as_the_step():
    data, model = SHUFFLED.batch(SIZE, drop_last=True).to_keras("x", "w"), new_model()
    state = data.loader.state_dict()
    diagnosis = hr.diagnose(data, model, steps=5, seconds=0.03)
    assert trained_on(model)[: 3 * SIZE] == STREAM[: 3 * SIZE]
    assert (len(trained_on(model)), data.loader.state_dict()) == (diagnosis.steps_run * SIZE, state)
    with pytest.raises(ValueError, match="compile"):
        hr.diagnose(data, keras.Sequential([keras.layers.Dense(1)]))


EXAMPLES = {"jax": ["keras_any_backend.py", "jax_sharded.py"], "torch": ["keras_torch_module.py"], "tensorflow": []}


@pytest.mark.parametrize("script", EXAMPLES[BACKEND])
def test_example(records, script):
    assert accuracy_of(script, records) > 90


def test_the_docstrings(tmp_path):
    run_examples(hr.Dataset.to_keras, tmp_path)
    run_examples(KerasData, tmp_path)
    run_examples(KerasData.callback, tmp_path)
    assert described(docstring(KerasData.callback), "Args") == parameters_of(KerasData.callback)
