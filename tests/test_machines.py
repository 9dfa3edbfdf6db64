"""The main job on machines that lack something, and the limits of containers."""

import ast
import importlib.metadata
import os
import re
import shutil
import sys
import tomllib

import pytest
import torch

import augtta
from augtta import jit, resources
from augtta.data import cache
from augtta.ranks import _first_gpu, resolve_device
from tests.images import ROOT, run_python, write_folder

GIB = 2**30

MAIN_JOB = """
import sys, torch, augtta
loader = augtta.ImageLoader(sys.argv[1], augtta.Pipeline.load("standard", size=16, seed=0), 4)
images = torch.cat([x for x, _ in loader])
probs = augtta.TTA(torch.nn.AdaptiveAvgPool2d(1), size=16, resize=20, mean=0, std=1)(
    next(iter(augtta.ImageLoader(sys.argv[1])))[0]
)
print(augtta.__file__, *images.shape, *probs.argmax(1).tolist())
"""
WITHOUT_TORCHCODEC = """
import sys
class Refusing:
    def find_spec(self, name, *_):
        if name.startswith("torchcodec"):
            raise OSError("libcudart.so.13: cannot open shared object file")
sys.meta_path.insert(0, Refusing())
for name in [name for name in sys.modules if name.startswith("torchcodec")]:
    del sys.modules[name]
import augtta
augtta.wrap, augtta.load_model
"""


def run_main_job(tmp_path, before="", **options):
    folder = write_folder(tmp_path / "images", {"red": 2, "redder": 2, "rest": 2})
    package, *numbers = run_python("-c", before + MAIN_JOB, folder, **options).split()
    assert list(map(int, numbers)) == [6, 3, 16, 16, 0, 0, 1, 1, 2, 2]
    return package


def test_the_main_job_runs_where_torchcodec_does_not_import(tmp_path):
    run_main_job(tmp_path, WITHOUT_TORCHCODEC)


def test_the_main_job_runs_with_no_c_compiler(tmp_path):
    unset = "import os; os.environ.pop('CC', None)"
    run_main_job(tmp_path, unset, environment={"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path / "triton")})


def test_the_main_job_runs_with_a_read_only_install_and_home(tmp_path):
    install, home = tmp_path / "install", tmp_path / "home"
    shutil.copytree(ROOT / "augtta", install / "augtta", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "configs", install / "augtta" / "configs")
    # Permissions do not stop root. A file in the place of each cache folder stops everyone.
    for source in list(install.rglob("__init__.py")):
        (source.parent / "__pycache__").touch()
    home.touch()
    folders = {name: str(home) for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_HOME")}
    assert run_main_job(tmp_path, cwd=install, environment=folders).startswith(str(install))
    assert not list(install.rglob("*.nbi"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


def test_the_kernel_cache_watches_every_constant_that_is_compiled_in():
    kernel_files = [path for path in jit.SOURCES if re.search(r"^@(kernel|inline)", path.read_text("utf-8"), re.M)]
    constants = {module for path in kernel_files for module, name in imports_of(path) if name and name.isupper()}
    constants.remove("augtta.devices")  # a torch.device cannot be compiled in
    files = {ROOT / f"{module.replace('.', '/')}.py" for module in constants if module.startswith("augtta")}
    assert ROOT / "augtta/batch.py" in files
    assert files <= set(jit.SOURCES)


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [own for name, extra in project["optional-dependencies"].items() if name != "dev" for own in extra]
    declared = {re.match(r"[\w-]+", own)[0].lower().replace("_", "-") for own in project["dependencies"] + extras}
    modules = {module.partition(".")[0] for path in (ROOT / "augtta").rglob("*.py") for module, _ in imports_of(path)}
    owners = importlib.metadata.packages_distributions()
    for module in modules - set(sys.stdlib_module_names) - {"augtta", "triton"}:  # PyTorch brings its own Triton
        assert {own.lower().replace("_", "-") for own in owners[module]} & declared, module


V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n1:name=systemd:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 2 * GIB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": GIB,
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {GIB // 2}\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 100_000,
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100_000,
}
SLURM = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0/task_0\n",
    "sys/fs/cgroup/slurm/job_7/memory.max": 2 * GIB,
    "sys/fs/cgroup/slurm/job_7/memory.current": GIB,
    "sys/fs/cgroup/slurm/job_7/memory.stat": f"anon 5\ninactive_file {GIB // 2}\n",
    "sys/fs/cgroup/slurm/job_7/cpu.max": "50000 100000",
    "sys/fs/cgroup/slurm/job_7/step_0/task_0/memory.max": "max",
    "sys/fs/cgroup/slurm/job_7/step_0/task_0/cpu.max": "max 100000",
}
UNLIMITED = V1 | {"sys/fs/cgroup/memory/memory.limit_in_bytes": 2**63 - 4096, "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1}


@pytest.fixture
def large_host(tmp_path, monkeypatch):
    """64 cores, and 100 of 128 GiB free. It returns a function that writes the cgroups' files."""
    memory = resources.psutil.virtual_memory()._replace(total=128 * GIB, available=100 * GIB)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_ROOT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".rstrip("\n") + "\n")

    return write


@pytest.mark.parametrize(
    ("files", "want"),
    [
        (V1, (1, 2 * GIB, 1.5 * GIB)),
        (SLURM, (1, 2 * GIB, 1.5 * GIB)),
        (UNLIMITED, (64, 128 * GIB, 100 * GIB)),
        ({}, (64, 128 * GIB, 100 * GIB)),
    ],
)
def test_a_containers_limits(large_host, files, want):
    large_host(files)
    assert resources.resources() == resources.Resources(*want)
    assert cache.default_budget(torch.device("cpu")) == want[2] // 2


def test_loaders_share_the_default_cache_budget(large_host, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_default_budgets", type(cache._default_budgets)())
    large_host(SLURM | {"sys/fs/cgroup/slurm/job_7/memory.max": GIB // 2 + 60_000})
    folder = write_folder(tmp_path / "images", {"cat": 10})
    first, second = (augtta.ImageLoader(folder, cache="ram", device="cpu") for _ in range(2))
    assert [len(list(loader)) for loader in (first, second)] == [1, 1]
    assert (first.cached_bytes, second.cached_bytes) == (30_000, 0)


def test_a_ranks_gpu_stays_the_same(monkeypatch):
    used = set()
    for name, answer in {"device_count": lambda: 2, "current_device": lambda: 0}.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda index: int(index in used))
    monkeypatch.setattr("augtta.ranks.world", lambda: (1, 2))
    monkeypatch.setenv("LOCAL_RANK", "1")
    _first_gpu.cache_clear()
    first = resolve_device("cuda")
    used.add(0)
    second = resolve_device("cuda")
    _first_gpu.cache_clear()
    assert first == second == torch.device("cuda", 1)
