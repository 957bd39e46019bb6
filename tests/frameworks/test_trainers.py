from pathlib import Path

from support import run


def test_ranks_lightning_and_hugging_face():
    """In one process, as importing the frameworks takes longer than most of the cases."""
    files = [Path(__file__).with_name(name) for name in ("distributed_cases.py", "trainer_cases.py")]
    run("-m", "pytest", "-q", "--tb=short", *files, environment={"KERAS_BACKEND": "torch", "OMP_NUM_THREADS": "1"})
