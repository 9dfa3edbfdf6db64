"""Seeded random plans, on which the fast executors must agree with the reference."""

from dataclasses import replace

import kornia.augmentation as K
import numpy as np
import pytest
import torch

import augtta
from augtta.batch import ImageBatch
from augtta.executors import execute, execute_all
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run
from augtta.primitives import neighbourhoods, speckles, tones
from augtta.primitives.colour import PER_NEED, STEPS

EDGES = [stages.BORDER, stages.FILL, stages.REFLECT, stages.MIRROR]


@pytest.fixture(params=["numba", "triton"])
def backend(request):
    pytest.importorskip(request.param)
    return request.param


def random_images(rng, device, channels=None, largest=40):
    channels = channels or int(rng.choice([1, 2, 3, 3, 4, 7]))
    dtype = [torch.uint8, torch.uint8, torch.float32, torch.uint16, torch.float16][rng.integers(5)]
    white = {torch.uint8: 255, torch.uint16: 65535}.get(dtype, 1)

    def noise(*shape):
        return torch.tensor(rng.random(shape) * white).to(dtype).to(device)

    def image():
        h, w = rng.integers(1, 4, 2) if rng.random() < 0.15 else rng.integers(4, largest, 2)
        return [
            lambda: noise(channels, h, w),
            lambda: noise(h, w, channels).permute(2, 0, 1),
            lambda: noise(channels + 1, 2 * h + 1, 2 * w + 3)[1:, 1::2, 3::2],
            lambda: noise(channels, w, h).transpose(1, 2),
            lambda: noise(1, h, w).expand(channels, -1, -1),
            lambda: noise(w, h, channels).permute(2, 1, 0),
            lambda: noise(channels, 9 * h, 9 * w)[:, ::9, ::9],
        ][rng.integers(7)]()

    if rng.random() < 0.3:
        return ImageBatch.of(noise(3, 21, 17, channels).permute(0, 3, 1, 2)[:, :, 2:])
    return ImageBatch.of([image() for _ in range(rng.integers(1, 4))])


def random_geometry(rng, source, device):
    count, sizes, moves, field = len(source), source, [], None
    filter = int(rng.choice([geometry.OWN_FILTER, 0, 1, 1, geometry.CUBIC, geometry.SHARP_CUBIC]))

    def uniform(low, high):
        return rng.uniform(low, high, count)

    for choice in rng.choice(12, rng.integers(0, 4), replace=False):
        edge, new, (height, width) = int(rng.choice(EDGES)), sizes, sizes.T
        if choice in (0, 1):
            box, new = rng.integers(1, sizes + 1), rng.integers(1, 36, (count, 2))
            move = stages.resize(box, new, rng.integers(0, sizes - box + 1), align_corners=choice == 1)
        elif choice == 2:
            new = rng.integers(1, 36, (count, 2))
            move = stages.crop(sizes, *rng.integers(-5, 3, (2, count)), int(rng.choice([*EDGES, stages.WRAP])))
        elif choice == 3:
            move = stages.mirror(sizes)
        elif choice == 4:
            move, new = stages.quarter_turns(sizes, rng.integers(0, 4, count))
        elif choice == 5:
            move = stages.about_centre(
                edge, sizes, uniform(0.6, 1.3), uniform(-0.4, 0.4), uniform(-0.4, 0.4), uniform(0.6, 1.3)
            )
            move[:, stages.KIND] *= rng.random(count) < 0.7
        elif choice == 6:
            move = stages.projective(
                edge, sizes, np.eye(3) + rng.uniform(-1, 1, (count, 3, 3)) * [[0.1], [0.1], [0.005]]
            )
        elif choice == 7:
            terms = [uniform(-0.1, 0.1) for _ in range(5)]
            move = stages.stage(stages.LENS, edge, sizes, width / 2, height / 2, width, height, *terms)
        elif choice == 8:
            move = stages.stage(
                stages.BULGE, edge, sizes, width / 2, height / 2, width / 2, height / 2, 0.1, -0.2, uniform(1, 2)
            )
        elif field is not None:
            continue
        elif choice == 10:
            ramps = [[0.5 + 5 * cell, 0.25, 0] * 2 for cell in range(4)] + rng.uniform(3, 6, (count, 4, 6)) * (
                [0, 0, 1] * 2
            )
            field = torch.tensor(ramps.ravel(), dtype=torch.float32, device=device)
            move = stages.stage(stages.RAMPS, edge, sizes, 0, 24 * np.arange(count), rng.integers(2, 5, count))
        elif choice == 11:
            field = torch.tensor(rng.uniform(-0.1, 0.1, count * 18), dtype=torch.float32, device=device)
            move = stages.stage(stages.SPLINE, edge, sizes, 0, 18 * np.arange(count), 3, width, height)
        else:
            lengths = 2 * height * width
            field = torch.tensor(rng.uniform(-1, 1, lengths.sum()), dtype=torch.float32, device=device)
            move = stages.stage(
                stages.FIELD, edge, sizes, 0, np.cumsum(lengths) - lengths, width, height, 1.5, 0.7, 1, 0.5
            )
        move[:, stages.FILTER] = rng.integers(geometry.CUBIC + 1, size=count) * (filter == geometry.OWN_FILTER)
        moves.append(move)
        sizes = new
    return geometry.compose(source, moves, sizes, filter, bool(rng.integers(2)), (rng.random(),), field)


def random_steps(rng, count, kind):
    def uniform(low, high):
        return rng.uniform(low, high, count)

    def seeds():
        return rng.integers(2**24, size=(2, count))

    def kernel():
        cos, sin = stages.cos_sin(uniform(0, 360))
        shapes = [
            [1, *(uniform(-0.3, 0.3) for _ in range(9))],
            [2, uniform(0.5, 1), 0.2, uniform(0.5, 1), uniform(0.5, 2)],
            [3, 2, uniform(0, 0.3)],
            [4, -2 * cos + 0.3, -2 * sin, 0.8 * cos, 0.8 * sin],
            [5, cos, sin, uniform(-0.1, 0.1)],
        ]
        shape = shapes[rng.integers(5)]
        return [1 if shape[0] == 1 else 3, rng.choice(EDGES), *shape]

    def tiles():
        return [14, 21, 3, 2, rng.integers(1, 9, count), 3]

    terms = {
        neighbourhoods.convolve.number: kernel,
        neighbourhoods.convolve_chroma.number: kernel,
        neighbourhoods.unsharp.number: lambda: [2, stages.REFLECT, 2, 1, 0, 1, 1, uniform(0, 1), 0.05],
        neighbourhoods.take_median.number: lambda: [np.arange(count) % 3 + 1, rng.choice(EDGES)],
        neighbourhoods.equalize_tiles.number: tiles,
        neighbourhoods.equalize_first_tiles.number: tiles,
        speckles.multiply_noise.number: lambda: [0.5, 1.5, *seeds(), rng.integers(3, size=count)],
        speckles.speckle.number: lambda: [0.2, 0, 0.3, 1, *seeds(), rng.integers(3, size=count)],
        speckles.sensor_noise.number: lambda: [uniform(0.3, 0.9), *seeds()],
        speckles.erase_with_noise.number: lambda: [1, 2, 19, 7, 0.5, 0.2, *seeds(), *rng.integers(2, size=(2, count))],
        speckles.erase_grid.number: lambda: [41, 43, 6, 5, 0.5, -1, 1, seeds()[0], 0.1, 0.5, 0.9],
        tones.drop_channels.number: lambda: [rng.integers(32, size=count), 0.5],
        steps.MATRIX: lambda: [uniform(-0.2, 0.7) for _ in range(12)],
        steps.HUE: lambda: [uniform(-0.5, 0.5)],
        steps.CHROMA: lambda: [uniform(0, 2), uniform(-0.2, 0.2), uniform(-0.2, 0.2)],
        steps.GAMMA: lambda: [uniform(1, 2), uniform(0.8, 1.2)],
        steps.SOLARIZE: lambda: [uniform(0, 1)],
        steps.POSTERIZE: lambda: [2 ** rng.integers(0, 9, count)],
        steps.NOISE: lambda: [0.1, 0.2, *rng.integers(2**24, size=(2, count)), *rng.integers(2, size=(2, count))],
        steps.ERASE: lambda: [1, 2, 19, 7, 0.1, 0.5, 0.9],
        steps.STRETCH: lambda: [rng.integers(2, size=count)],
        steps.BLUR_X: lambda: [uniform(0.1, 3), rng.integers(1, 9, count), rng.choice([*EDGES, stages.WRAP])],
    }
    rows = steps.step(
        kind,
        count,
        *terms.get(
            steps.BLUR_X if kind == steps.BLUR_Y else kind, lambda: [uniform(0, 2) for _ in STEPS[kind].terms]
        )(),
        clamp=rng.random() < 0.7 or kind < PER_NEED,
    )
    rows[1:, steps.KIND] *= rng.random(count - 1) < 0.7
    return rows


def check(images, run, backend, tolerance=2e-4):
    got, want = execute(images, run, backend), execute(images, run, "torch")
    assert got.dtype == run.dtype
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        torch.testing.assert_close(a.float(), b.float(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("seed", range(60))
def test_geometry(seed, backend, device):
    rng = np.random.default_rng(seed)
    images = random_images(rng, device)
    gain, bias = (tuple(rng.uniform(0.5, 1, images.channels)) for _ in range(2))
    run = Run(random_geometry(rng, images.sizes, device), None, gain, bias, seed % 2 == 0, channels_last=seed % 3 == 0)
    check(images, run, backend)


@pytest.mark.parametrize("channels", [1, 3])
def test_compression(channels, backend, device):
    """A coefficient within rounding of a tie may go either way, which changes its block."""
    levels = torch.rand(2, channels, 70, 90, device=device) * 255 - 128
    images = ImageBatch.of(levels.round())
    colour = steps.schedule([steps.step(neighbourhoods.compress.number, 2, [60, 250], clamp=False)])
    run = Run(geometry.compose(images.sizes, [], images.sizes), colour)
    got, want = execute(images, run, backend).tensor(), execute(images, run, "torch").tensor()
    assert (want - levels).abs().mean() > 5
    assert ((got - want).abs() > 1e-2).float().mean() < 0.02


@pytest.mark.parametrize("seed", range(10))
def test_layers(seed, backend, device):
    rng = np.random.default_rng(seed)
    images = ImageBatch.of([torch.rand(3, *rng.integers(9, 30, 2), device=device).mul(255).byte() for _ in range(3)])
    sources = rng.integers(3, size=(2, 2))
    sizes = images.sizes[sources.ravel()]
    canvas = np.full((4, 2), 40)
    side_by_side = stages.crop(sizes, np.where(np.arange(4) % 2, -20, sizes[:, 1] - 20), -3, stages.FILL)
    moves = [side_by_side, stages.about_centre(stages.FILL, canvas, 0.8, 0.2, -0.2, 0.8)]
    maps = geometry.compose(sizes, moves, canvas, seed % 2, seed % 4 == 1, (0.4,))
    colour = steps.schedule([steps.step(steps.CONTRAST, 2, 1.2)] if seed % 3 == 0 else [])
    check(images, Run(replace(maps, sources=sources), colour, (0.7,), (0.1,)), backend)


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_equals_its_runs_in_turn(seed):
    rng = np.random.default_rng(seed)
    images = want = random_images(rng, "cpu", 3)
    runs = []
    for _ in range(4):
        still = geometry.compose(want.sizes, [], want.sizes)
        colour = steps.schedule([random_steps(rng, len(images), steps.CONTRAST)] * rng.integers(2))
        maps = random_geometry(rng, want.sizes, "cpu") if rng.random() < 0.5 else still
        runs.append(Run(maps, colour, (rng.choice([1.0, 0.8]),), channels_last=seed % 2 == 0))
        want = execute(want, runs[-1], "numba")
    for got, own in zip(execute_all(images, runs, "numba"), want, strict=True):
        torch.testing.assert_close(got, own, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(24))
def test_labels_move_as_images_of_their_bytes_do(seed):
    rng = np.random.default_rng(seed)
    width = 2 ** (seed % 4)
    images = ImageBatch.stack(torch.randint(0, 256, (3, 37, 51, width), dtype=torch.uint8).permute(0, 3, 1, 2))
    maps = replace(random_geometry(rng, images.sizes, "cpu"), filter=0, fill=tuple(rng.integers(256, size=width) / 255))
    run = Run(maps, None, (255.0,), (0.5,), dtype=torch.uint8, channels_last=True, labels=True)
    for got, want in zip(execute(images, run, "numba"), execute(images, run, "torch"), strict=True):
        assert (got != want).float().mean() < 0.003  # ties


@pytest.mark.parametrize("seed", range(16))
def test_raw_values_and_gaps(seed, backend, device):
    rng = np.random.default_rng(seed)
    values = torch.randint(-1000, 1000, (2, 23, 29, 5), dtype=torch.int16, device=device).permute(0, 3, 1, 2)
    if seed % 4:
        values = values.float() if seed % 2 else values.float().contiguous()
        values[:, 1, 5:9, 7:15] = torch.nan
    images = ImageBatch.of(values)
    run = Run(random_geometry(rng, images.sizes, device), raw=True)
    for got, want in zip(execute(images, run, backend), execute(images, run, "torch"), strict=True):
        assert (got.isnan() != want.isnan()).float().mean() < 0.003  # weights within rounding of 0
        assert (got - want).nan_to_num().abs().max() < 0.2
        assert not got[[0, 2]].isnan().any()


CONTINUOUS = [kind for kind in STEPS if kind != neighbourhoods.compress.number]


@pytest.mark.parametrize("kind", CONTINUOUS, ids=lambda kind: STEPS[kind].function.__name__)
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_each_step(kind, channels, backend, device):
    rng = np.random.default_rng([kind, channels])
    images = random_images(rng, device, channels)
    colour = steps.schedule([random_steps(rng, len(images), kind)])
    check(images, Run(geometry.compose(images.sizes, [], images.sizes), colour, (0.7,), (0.1,)), backend)


@pytest.mark.parametrize("seed", range(16))
def test_chains_of_steps(seed, backend, device):
    rng = np.random.default_rng(seed)
    images = random_images(rng, device, 3)
    smooth = [
        steps.MATRIX,
        steps.HUE,
        steps.NOISE,
        steps.ERASE,
        steps.CONTRAST,
        steps.SHARPEN,
        steps.BLUR_X,
        steps.BLUR_Y,
    ]
    colour = steps.schedule([random_steps(rng, len(images), kind) for kind in rng.choice(smooth, 5)])
    run = Run(random_geometry(rng, images.sizes, device), colour, (0.7,), clip=True, channels_last=seed % 2 == 0)
    check(images, run, backend)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_output_dtypes(dtype, channels_last, backend, device):
    images = ImageBatch.of(torch.randint(0, 256, (2, 3, 20, 30), dtype=torch.uint8, device=device))
    colour = steps.schedule([steps.step(steps.CONTRAST, 2, 0.5)])
    run = Run(geometry.compose(images.sizes, [], images.sizes), colour, dtype=dtype, channels_last=channels_last)
    check(images, run, backend, max(torch.finfo(dtype).eps, 1e-6))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert execute(images, run, backend).tensor().is_contiguous(memory_format=layout)


@pytest.mark.parametrize("kind", [geometry.LINEAR, geometry.CUBIC])
def test_large_images(kind, backend, device):
    images = ImageBatch.of(
        [torch.randint(0, 256, (3, *size), dtype=torch.uint8, device=device) for size in [(61, 4001), (3003, 70)]]
    )
    box, to = np.array([[60, 90], [100, 64]]), np.array([[17, 19], [17, 19]])
    move = stages.resize(box, to, images.sizes - box)
    check(images, Run(geometry.compose(images.sizes, [move], to, kind, True)), backend)


def test_coordinates_that_are_not_finite_read_nothing_outside(backend, device):
    images = ImageBatch.of(torch.full((3, 3, 9, 9), 0.5, device=device))
    move = stages.stage(stages.LENS, stages.FILL, images.sizes, 4, 4, 1, 1, [np.nan, np.inf, 1e30])
    out = execute(images, Run(geometry.compose(images.sizes, [move], images.sizes, geometry.LINEAR)), backend)
    assert (out.tensor() == 0).all()


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_turning_while_shrinking_a_lot(seed, antialias, backend, device):
    rng = np.random.default_rng(seed)
    images = random_images(rng, device, largest=130)
    to = np.maximum(images.sizes // 7, 1)
    moves = [stages.resize(images.sizes, to), stages.about_centre(stages.FILL, to, 0.9, 0.3, -0.3, 0.9)]
    kind = [geometry.LINEAR, geometry.CUBIC][seed % 2 * (backend == "numba")]  # the interpreter is slow
    check(images, Run(geometry.compose(images.sizes, moves, to, kind, antialias, (0.5,))), backend)


@pytest.mark.parametrize("channels", [1, 2, 4])
@pytest.mark.parametrize("later", [steps.MATRIX, steps.HUE, steps.CHROMA])
def test_a_short_group_repeats_its_last_channel_after_each_step(channels, later, backend, device):
    rng = np.random.default_rng([channels, later])
    images = ImageBatch.of([torch.rand(channels, 9, 1, device=device).expand(-1, -1, 5)])
    colour = steps.schedule([random_steps(rng, 1, kind) for kind in (steps.MATRIX, later, steps.ERASE, later)])
    check(images, Run(geometry.compose(images.sizes, [], images.sizes), colour), backend)


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
def test_rounding_in_a_blank_image_is_not_stretched(backend, device):
    levels = torch.arange(5, 256, 10, dtype=torch.uint8, device=device)
    images = levels.view(-1, 1, 1, 1).expand(-1, 3, 23, 31)
    sizes = ImageBatch.of(images).sizes
    maps = geometry.compose(sizes, [stages.resize(sizes, sizes // 2)], sizes // 2, geometry.CUBIC, antialias=True)
    out = execute(ImageBatch.of(images), Run(maps, steps.schedule([steps.step(steps.STRETCH, len(sizes), 1)])), backend)
    torch.testing.assert_close(out.tensor(), (levels / 255).view(-1, 1, 1, 1).expand(-1, 3, 11, 15))


@pytest.mark.parametrize("level", [17, 128, 245])
def test_randaugment_keeps_blank_images_blank(level):
    ops = K.RandomResizedCrop((16, 16)), augtta.RandAugment(fill=level / 255)
    out = augtta.Pipeline(*ops, seed=0)(torch.full((400, 3, 37, 41), level, dtype=torch.uint8))
    neighbours_apart = (out[..., 1:] - out[..., :-1]).abs() > 0.01
    assert neighbours_apart.float().mean((1, 2, 3)).max() < 0.25  # the edge of a turn or a shift, but no noise


def test_floats_at_any_address(backend, device):
    values = torch.rand(2, 3, 5, 7)
    data = [bytearray(offset) + own.numpy().tobytes() for offset, own in zip((1001, 6), values, strict=True)]
    images = [torch.frombuffer(own, dtype=torch.float32, offset=len(own) - 420).view(3, 5, 7) for own in data]
    out = augtta.Pipeline(K.RandomHorizontalFlip(p=1), backend=backend)([image.to(device) for image in images])
    assert torch.equal(out.cpu(), values.flip(3))


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
@pytest.mark.parametrize("kind", [-1, PER_NEED - 1, steps.CONTRAST - 1, 19 * PER_NEED])
def test_an_unknown_kind_of_step_is_refused(kind, backend, device):
    images = ImageBatch.of(torch.zeros(2, 3, 4, 4, device=device))
    run = Run(geometry.compose(images.sizes, [], images.sizes), steps.schedule([steps.step(kind, 2)]))
    with pytest.raises(ValueError, match="kind of colour step"):
        execute(images, run, backend)


@pytest.mark.parametrize(("kind", "edge"), [(stages.SPLINE + 1, stages.FILL), (stages.MATRIX, stages.WRAP + 1)])
def test_an_unknown_kind_of_stage_is_refused(kind, edge):
    sizes = np.array([[4, 4]])
    with pytest.raises(ValueError, match="kind"):
        geometry.compose(sizes, [stages.stage(kind, edge, sizes)], sizes)


@pytest.mark.parametrize("turn", [0, 20])
@pytest.mark.parametrize("channels_last", [False, True])
def test_odd_images_among_ordinary_ones(turn, channels_last, backend, device):
    image = torch.randint(0, 256, (33, 47, 3), dtype=torch.uint8, device=device).permute(2, 0, 1)
    deep = (image.int() * 257).to(torch.uint16)
    images = ImageBatch.of([image, image / 255, image[:1], image.mT, deep, (image / 255).half(), image[:, :1, :2]])
    to = np.full((len(images), 2), 19)
    cos, sin = stages.cos_sin(np.array(turn))
    moves = [stages.resize(images.sizes, to), stages.about_centre(stages.FILL, to, cos, -sin, sin, cos)]
    run = Run(geometry.compose(images.sizes, moves, to, geometry.LINEAR, True), channels_last=channels_last)
    check(images, run, backend)
    out = execute(images, run, backend)
    for same in (1, 4):
        torch.testing.assert_close(out[same], out[0])
