import pytest
from support.matrix_files import Reader


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)
