"""Ops are compiled once, to a tape that computes what NumPy would, and again when they are edited."""

import copy
import pickle

import albumentations as A
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy import stats

import augtta
from augtta import Pipeline
from augtta.ops.draw import Draw
from augtta.pipeline import core
from augtta.pipeline.lowering import lower, lowering
from augtta.pipeline.lowering.effects import Lowered, Move, Rendering, Tint
from augtta.plan import steps, symbolic
from augtta.plan.recording import Recording
from augtta.plan.tape import Key
from tests.pipeline.cases import COLOUR, GEOMETRY, POLICIES, name

KEY = Key((1, 2, 3, 4, 5))


def run(function, sizes, key=KEY):
    """The arrays that ``function(draw)`` gives, through a tape."""
    recording = Recording()
    draw = Draw(
        symbolic.SymbolicGenerator(recording, False), symbolic.unknown_sizes(recording), 3, symbolic.symbolic([True])
    )
    slots = [recording.store(array) for array in function(draw)]
    values = recording.finish().run(sizes, key)
    return [values.read(slot) for slot in slots]


class Noting:
    """A generator that keeps what it gives."""

    def __init__(self, generator):
        self.generator, self.given = generator, []

    def __getattr__(self, method):
        return lambda *arguments: self.given.append(getattr(self.generator, method)(*arguments)) or self.given[-1]


class Replaying:
    def __init__(self, given):
        self.given = iter(given)

    def __getattr__(self, method):
        return lambda *arguments: next(self.given)


def arrays_of(op, draw):
    if isinstance(op, augtta.SomeOf):
        return list(op.sample(draw).values())
    lowered = lower(op, draw)
    arrays = [value for value in lowered.params.values() if not isinstance(value, Rendering)]
    for effect in lowered.effects:
        if isinstance(effect, Move):
            arrays += [effect.stage, *([] if effect.sizes is None else [effect.sizes])]
        arrays += getattr(effect, "steps", []) + [
            getattr(effect, own) for own in ("box", "share") if hasattr(effect, own)
        ]
    return arrays


@pytest.mark.parametrize("op", [*GEOMETRY, *COLOUR, *POLICIES, augtta.MixUp(0.2), augtta.CutMix()], ids=name)
def test_a_tape_computes_what_numpy_does_with_the_same_random_numbers(op):
    sizes, counts = np.random.default_rng(0).integers(24, 70, (150, 2)), []

    def recorded(draw):
        noting = Noting(draw.rng)
        arrays = arrays_of(op, Draw(noting, draw.sizes, 3, draw.on))
        counts.append(len(arrays))
        return [*arrays, *noting.given]

    results = run(recorded, sizes)
    want = arrays_of(op, Draw(Replaying(results[counts[0] :]), sizes, 3, np.ones(len(sizes), bool)))
    for got, array in zip(results[: counts[0]], want, strict=True):
        np.testing.assert_allclose(got, array, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (lambda draw: draw.unit(), stats.uniform()),
        (lambda draw: draw.normal(), stats.norm()),
        (lambda draw: draw.dirichlet(0.2, 2)[:, 0], stats.beta(0.2, 0.2)),
        (lambda draw: draw.dirichlet(4, 3)[:, 2], stats.beta(4, 8)),
        (lambda draw: draw.unit() + draw.unit(), stats.triang(0.5, 0, 2)),
    ],
)
def test_the_tapes_distributions(function, distribution):
    (values,) = run(lambda draw: [function(draw)], np.ones((20_000, 2), np.int64))
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-3


def test_keys_that_differ_in_one_word_share_no_numbers():
    words = [(0, 0, 0, 0, 0), *(tuple(row) for row in np.eye(5, dtype=int).tolist())]
    draws = [run(lambda draw: [draw.unit(8)], np.ones((500, 2), np.int64), Key(own))[0] for own in words]
    assert len(np.unique(draws)) == 6 * 500 * 8
    assert np.abs(np.corrcoef(np.hstack(draws).T) - np.eye(48)).max() < 0.2


@pytest.fixture
def compilations(monkeypatch):
    calls, real = [], core.compile_program
    monkeypatch.setattr(core, "compile_program", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


@pytest.mark.parametrize("backend", ["auto", "kornia"])
def test_new_batches_compile_nothing(compilations, backend):
    ops = Pipeline.load("heavy", size=16).ops
    pipeline = Pipeline(*ops[:-1], K.RandomMotionBlur(3, 35.0, 0.5), ops[-1], backend=backend)
    counts = []
    for count in (8, 8, 1, 5, 2, 9):
        pipeline(torch.rand(count, 3, 20 + count, 30))
        counts.append(len(compilations))
    assert counts[1] == counts[-1]


def nested(op):
    return augtta.OneOf(augtta.Chain(op))


@pytest.mark.parametrize("inside", [lambda op: op, nested])
@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda: K.RandomHorizontalFlip(p=0), lambda op: setattr(op, "p", 1.0)),
        (lambda: K.RandomMotionBlur(3, 35.0, 0.5, p=0), lambda op: setattr(op, "p", 1.0)),
        (lambda: K.RandomRotation(30.0, p=1), lambda op: setattr(op, "same_on_batch", True)),
        (lambda: K.RandomResizedCrop((8, 8)), lambda op: op.flags.update(size=(6, 6))),
        (lambda: K.RandomResizedCrop((8, 8)), lambda op: setattr(op._param_generator, "scale", (0.9, 1.0))),
        (lambda: K.Normalize(0.5, 0.5), lambda op: op.flags["mean"].fill_(0.1)),
        (lambda: K.Normalize((0.5,) * 3, 0.5), lambda op: op.flags.update(mean=torch.zeros(3))),
        (lambda: augtta.RandAugment(magnitude=1), lambda op: setattr(op, "magnitude", 25)),
    ],
)
def test_an_edit_takes_effect(make, edit, inside):
    images, op = torch.rand(8, 3, 12, 12), make()
    pipeline = Pipeline(inside(op), seed=0)
    before = pipeline(images)
    edit(op)
    pipeline.set_epoch(0)
    want = Pipeline(inside(op), seed=0)(images)
    assert torch.equal(pipeline(images), want)
    assert not torch.equal(before, want)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pipeline: pickle.loads(pickle.dumps(pipeline))])
def test_a_copy_follows_its_own_ops(duplicate):
    images, pipeline = torch.rand(2, 3, 4, 4), Pipeline(K.RandomHorizontalFlip(p=0))
    pipeline(images)
    other = duplicate(pipeline)
    other.ops[0].p = 1.0
    assert torch.equal(other(images), images.flip(3))
    assert torch.equal(pipeline(images), images)
    pipeline.ops = (augtta.Chain(K.RandomVerticalFlip(p=1)),)
    assert torch.equal(pipeline(images), images.flip(2))
    pipeline.ops[0].ops[0] = K.RandomHorizontalFlip(p=1)
    assert torch.equal(pipeline(images), images.flip(3))


def test_the_ops_after_a_module_see_the_channels_and_sizes_that_it_made():
    class Widening(torch.nn.Module):
        def forward(self, x):
            return x.repeat(1, 3, 1, 2)

    images = torch.rand(2, 1, 4, 3)
    got = Pipeline(Widening(), K.CenterCrop((2, 4)), K.Denormalize((0.0, 1.0, 2.0), (1.0,) * 3))(images)
    torch.testing.assert_close(got, Widening()(images)[..., 1:3, 1:5] + torch.arange(3).view(3, 1, 1))


@pytest.mark.parametrize("preset", ["heavy", "randaugment", "creative"])
def test_a_loaders_draws_follow_the_sample_and_not_its_batch(preset):
    images = torch.randint(0, 256, (12, 3, 20, 24), dtype=torch.uint8)

    def epochs(batch_size, shuffle):
        pipeline = Pipeline.load(preset, size=16, seed=0)
        loader = augtta.ImageLoader((images, range(12)), pipeline, batch_size, shuffle, device="cpu")
        passes = [[torch.cat(parts) for parts in zip(*loader, strict=True)] for _ in range(2)]
        return torch.stack([pictures[labels.argsort()] for pictures, labels in passes])

    want = epochs(12, False)
    assert torch.equal(epochs(5, True), want)
    assert not torch.equal(want[0], want[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda unit: unit if unit[0] else -unit, "cannot branch"),
        (lambda unit: unit - unit.min(), "one sample at a time"),
    ],
)
def test_a_lowering_that_looks_at_its_draws_is_refused(function, message):
    class Peeking(K.IntensityAugmentationBase2D):
        pass

    lowering(Peeking)(lambda op, draw: Lowered(Tint([steps.linear(draw.count, function(draw.unit())[:, None])])))
    with pytest.raises(TypeError, match=message):
        Pipeline(Peeking())(torch.rand(2, 3, 4, 4))


@pytest.mark.parametrize("preset", ["resnet", "heavy", "simclr", "cifar", "randaugment"])
@pytest.mark.parametrize("options", [{}, {"dtype": torch.bfloat16, "channels_last": True}])
def test_a_tensor_of_bytes_gets_by_its_shortcut_what_a_dict_gets(preset, options):
    quick, general = (augtta.Pipeline.load(preset, size=24, seed=5, **options) for _ in range(2))
    pixels = torch.randint(0, 256, (200, 41, 90, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    batches = [pixels[:3], pixels[1], pixels, pixels[:2, :, :30].contiguous(), pixels[2].mT, pixels[:2, :1]]
    for images in [*batches, *batches, pixels[:2].repeat(1, 1, 6, 3)[..., ::5, ::5]]:
        got, want = quick(images), general({"image": images})["image"]
        assert got.stride() == want.stride()
        assert torch.equal(got, want)


def test_the_shortcut_takes_an_array_by_name():
    source = A.Compose([A.RandomResizedCrop((9, 11)), A.Rotate(), A.RandomBrightnessContrast(), A.Normalize()])
    quick, general = (augtta.Pipeline.convert(source, seed=0) for _ in range(2))
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    for image in [pixels, pixels[::-1], pixels[5:, ::2], pixels[..., 0], pixels[..., ::-1], pixels] * 2:
        got, (want, _) = quick(image=image), general(image=image, return_plan=True)
        assert got.keys() == want.keys()
        assert torch.equal(got["image"], want["image"])
    assert any(shortcut for shortcut, _ in quick._shortcuts.values())


def test_the_shortcut_refuses_and_follows_edits_as_the_general_way_does():
    pipeline = augtta.Pipeline(K.RandomCrop((8, 8)), K.RandomInvert(p=0))
    images = torch.zeros(2, 3, 9, 9, dtype=torch.uint8)
    assert pipeline(images).max() == pipeline(images).max() == 0
    for bad, cause in [(images[..., :5], "smaller than"), (images[:0], "empty"), (images[..., :0], "no pixels")]:
        with pytest.raises(ValueError, match=cause):
            pipeline(bad)
    pipeline.ops[1].p = 1
    assert pipeline(images).min() == pipeline(images).min() == 1
