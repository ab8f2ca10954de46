import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


@pytest.fixture(scope="session")
def corpus():
    """The folder of reference models. It is not part of the project, so only CI insists on it."""
    if not CORPUS.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"the corpus is not at {CORPUS}")
    return CORPUS
