"""A back end that cannot work is found once, and the reference takes over."""

import dataclasses
import functools
import types

import pytest
import torch
from numba.core.errors import TypingError

import augtta
from augtta.executors import backends, cpu, reference
from augtta.plan import steps

GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def _nothing_chosen(monkeypatch):
    monkeypatch.setattr(backends, "_chosen", {})
    monkeypatch.setattr(backends, "_try_triton", functools.cache(backends._try_triton.__wrapped__))


@pytest.fixture
def triton_is(monkeypatch):
    """Puts a function in the place of the Triton executor, on a GPU that is really the CPU."""
    pytest.importorskip("triton")
    monkeypatch.setattr(backends, "move", lambda tensor, device: tensor)

    def replace(execute):
        modules = {"triton": types.SimpleNamespace(execute=execute), "torch": reference}
        monkeypatch.setattr(backends, "load", modules.__getitem__)

    return replace


def no_compiler(images, run):
    raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")


def no_second_pass(images, run):
    return cpu.execute(images, dataclasses.replace(run, colour=steps.schedule([run.colour.steps[:, 0]])))


def not_finite(images, run):
    return cpu.execute(images, dataclasses.replace(run, gain=(float("nan"),)))


@pytest.mark.parametrize(
    ("execute", "cause"),
    [(no_compiler, "Failed to find C compiler"), (no_second_pass, "pixels differ"), (not_finite, "pixels differ")],
)
def test_triton_that_fails_its_trial_is_replaced_with_one_message(triton_is, caplog, execute, cause):
    triton_is(execute)
    assert [backends.choose(GPU).backend for _ in range(3)] == ["torch"] * 3
    (message,) = caplog.messages
    assert cause in message
    with pytest.raises(RuntimeError, match=cause):
        backends.insist("triton", GPU)


def test_triton_that_passes_is_chosen_in_silence(triton_is, caplog):
    triton_is(cpu.execute)
    state = torch.get_rng_state()
    assert backends.choose(GPU).backend == "triton"
    assert not caplog.messages
    assert torch.equal(torch.get_rng_state(), state)


def test_a_full_gpu_is_not_held_against_triton(triton_is):
    def full(images, run):
        raise torch.OutOfMemoryError

    triton_is(full)
    with pytest.raises(torch.OutOfMemoryError):
        backends.choose(GPU)
    triton_is(cpu.execute)
    assert backends.choose(GPU).backend == "triton"


def test_the_real_trial(cuda):
    pytest.importorskip("triton")
    assert backends.choose(torch.device("cuda", 0)).backend == "triton"


def test_a_kernel_that_does_not_compile_is_tried_once(monkeypatch, caplog):
    tries, images = [], torch.randint(0, 256, (2, 3, 40, 50), dtype=torch.uint8)

    def broken(images, run):
        tries.append(run)
        raise TypingError("no such instruction")

    monkeypatch.setattr(cpu, "execute", broken)
    auto, plain = (augtta.Pipeline.load("heavy", size=16, seed=0, backend=name) for name in ("auto", "torch"))
    assert all(torch.equal(auto(images), plain(images)) for _ in range(2))
    assert (len(tries), len(caplog.messages)) == (1, 1)
    with pytest.raises(TypingError):
        augtta.Pipeline.load("heavy", backend="numba")(images)
