import pytest

from turncue.corpus.schema import Label


@pytest.fixture(scope="session")
def requests(sample_rows):
    """Finished turns of a few seconds, with no pause."""
    return [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]


@pytest.fixture(scope="session")
def speech(requests):
    return requests[0].samples()[:24000]
