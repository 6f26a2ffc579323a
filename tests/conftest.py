import pytest

from leaveout._dispatch import versions


@pytest.fixture(autouse=versions.BEFORE_1_9)
def skip_what_needs_1_9(monkeypatch):
    """Under scikit-learn 1.8, skip a test as it asks for a fast path that this release lacks."""
    monkeypatch.setattr(versions, "Unsupported", pytest.skip.Exception)
