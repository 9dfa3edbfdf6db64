import zipfile

import pytest

from tests.images import ROOT, run_python


def test_the_wheel_has_the_presets_and_finds_them(tmp_path):
    pytest.importorskip("hatchling")
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "augtta" / "py.typed").exists()
    printed = run_python("-c", "import augtta; print(augtta.__file__, len(augtta.presets()))", cwd=tmp_path)
    assert printed.split() == [str(tmp_path / "augtta" / "__init__.py"), str(len(list(ROOT.glob("configs/*.yaml"))))]
