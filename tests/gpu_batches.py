"""Compares the batches of a loader on a CUDA device with those of one on the CPU."""

import torch

import headrace as hr


def bits(batches):
    def of(value):
        if isinstance(value, hr.Ragged):
            return of(value.values), of(value.offsets)
        if not isinstance(value, torch.Tensor):
            return value
        return value.dtype, value.shape, value.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()

    return [{name: of(value) for name, value in batch.items()} for batch in batches]


def assert_as_on_the_cpu(dataset, decode="gpu", **options):
    """Returns the loader's report."""
    loader = dataset.to_torch(device="cuda", decode=decode, **options)
    options.pop("gpu_scratch_bytes", None)
    on_cpu = dataset.to_torch(**options)
    assert bits(loader) == bits(on_cpu)
    report, expected = loader.report(), on_cpu.report()
    assert (report.errors, report.replaced, report.masked) == (expected.errors, expected.replaced, expected.masked)
    return report
