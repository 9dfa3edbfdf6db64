import weakref

import pytest

from augtta.data import workers
from tests.images import write_folder


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("images"), {"cat": 8, "dog": 7, "emu": 8})


@pytest.fixture
def decodes(monkeypatch):
    """A weak reference to each image that the CPU decodes."""
    made, decode = [], workers.decode_image

    def counting(*arguments):
        made.append(weakref.ref(image := decode(*arguments)))
        return image

    monkeypatch.setattr(workers, "decode_image", counting)
    return made
