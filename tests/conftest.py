import functools
import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from autograder.sandbox import confine
from detlab.voc.generated import generate

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def generated_data(tmp_path_factory):
    """Every test gets the generated set and a cache of its own, whatever the user has set."""
    folder = tmp_path_factory.mktemp("generated")
    generate(folder / "data")
    os.environ.update(PS7_DATA=str(folder / "data"), PS7_CACHE=str(folder / "cache"))
    os.environ["PS7_SANDBOX"] = "none" if confine.why_not() else ""
    os.environ.pop("PS7_ARCHIVE", None)
    return folder / "data"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the ../shared folder")
    return SHARED


@pytest.fixture(scope="session")
def solution(generated_data):
    """`solution("ps7")` is the released solution. Copy it before changing it."""
    from autograder.authoring.assignment import load
    from autograder.authoring.release import solution_notebook, source_notebook

    return functools.cache(lambda name: solution_notebook(source_notebook(load(name))))


@pytest.fixture
def term(tmp_path, monkeypatch):
    from term import Term

    return Term(tmp_path, monkeypatch)
