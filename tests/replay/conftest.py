import json

import pytest

from tilewright.replay.check import Notes
from tilewright.store.tensors import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def notes_for(tmp_path):
    def write(path, note):
        path.write_text(json.dumps(note))

    return lambda shards, key="key": Notes(tmp_path, key, shards, write)
