"""The renderer that runs recipes on a GPU. Its kernels are in `native/kernels`. It imports no framework."""
