from pathlib import Path

from support import run_pytest


def test_lightning_and_hugging_face():
    run_pytest(Path(__file__).with_name("trainer_cases.py"))
