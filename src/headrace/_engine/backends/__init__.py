"""Computing batches outside this process. A thread of the engine sends each task off, and waits for it."""
