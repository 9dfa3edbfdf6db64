import pytest

from tests.images import write_folder


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("images"), {"cat": 8, "dog": 7, "emu": 8})
