import copy
import inspect
import pickle
import threading

import kornia.augmentation as K
import kornia.filters
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from tests.pipeline.cases import NEEDED


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def distinct(batch):
    return len(torch.unique(batch.flatten(1), dim=0))


def mixed(seed=0, **options):
    """Fused ops around one that runs in Kornia."""
    return Pipeline(
        K.RandomResizedCrop((16, 16)),
        K.RandomMotionBlur(3, 35.0, 0.5, p=1),
        K.ColorJitter(0.4, 0.4),
        seed=seed,
        **options,
    )


def test_each_sample_gets_its_own_draw_unless_same_on_batch():
    copies = noise(1, 3, 40, 40).expand(8, -1, -1, -1)
    for same, expected in ((False, 8), (True, 1)):
        ops = (
            K.RandomResizedCrop((16, 16), same_on_batch=same),
            K.ColorJitter(0.4, 0.4, 0.4, 0.1, same),
            K.RandomGaussianNoise(same_on_batch=same, p=1),
        )
        assert [distinct(Pipeline(op)(copies)) for op in ops] == [expected] * 3


def test_p_is_drawn_for_each_sample_even_where_kornia_draws_it_once():
    copies = torch.rand(1, 1, 8, 8).expand(2000, -1, -1, -1)
    out = Pipeline(K.RandomResizedCrop((8, 8), (0.1, 0.5), p=0.3), seed=0)(copies)
    assert (out != copies).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.04)


def test_draws_are_keyed_by_seed_epoch_and_step():
    images, pipeline = noise(4, 3, 30, 30), mixed()
    first, second = pipeline(images), pipeline(images)
    pipeline.set_epoch(1)
    assert distinct(torch.stack([first, second, pipeline(images), mixed(1)(images)])) == 4
    pipeline.set_epoch(0)
    assert torch.equal(pipeline(images), first)


def test_no_seed_follows_manual_seed():
    images, results = noise(4, 3, 30, 30), []
    for seed in (5, 5, 6):
        torch.manual_seed(seed)
        results.append(mixed(None)(images))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_state_is_three_numbers_and_resumes():
    images, pipeline, other = noise(4, 3, 30, 30), Pipeline.load("heavy", seed=7), Pipeline.load("heavy")
    pipeline.set_epoch(2)
    pipeline(images)
    assert [value.tolist() for value in pipeline.state_dict().values()] == [[7, 2, 1]]
    other.load_state_dict(pipeline.state_dict())
    assert torch.equal(other(images), pipeline(images))


def test_copies_and_eval_mode_go_on_alike():
    images, pipeline = noise(4, 3, 30, 30), mixed()
    pipeline(images)
    copies = [copy.deepcopy(pipeline).eval(), pickle.loads(pickle.dumps(pipeline))]
    want = pipeline(images)
    assert all(torch.equal(other(images), want) for other in copies)


def test_calls_from_several_threads_get_the_draws_of_one():
    images, pipeline, serial, results = noise(4, 3, 30, 30), mixed(), mixed(), []
    threads = [threading.Thread(target=lambda: results.extend(pipeline(images) for _ in range(5))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert distinct(torch.stack(results + [serial(images) for _ in range(20)])) == 20


class Copies(torch.utils.data.Dataset):
    def __init__(self, pipeline):
        self.pipeline, self.image = pipeline, noise(3, 300, 300)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.pipeline(self.image)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("start", "workers", "persistent"), [("fork", 8, False), ("fork", 2, True), ("spawn", 1, True)]
)
def test_workers_and_epochs_differ_and_a_seed_repeats_them(start, workers, persistent):
    Pipeline.load("standard")(noise(16, 3, 64, 64))  # so that the parent has threads when it forks

    def two_epochs():
        torch.manual_seed(0)
        loader = DataLoader(
            Copies(Pipeline.load("standard", seed=0)),
            1,
            num_workers=workers,
            persistent_workers=persistent,
            multiprocessing_context=start,
        )
        return torch.cat([*loader, *loader])

    first = two_epochs()
    assert distinct(first) == 16
    assert start == "spawn" or torch.equal(first, two_epochs())


KORNIA_2D = [
    kind
    for name, kind in vars(K).items()
    if inspect.isclass(kind)
    and issubclass(kind, K.AugmentationBase2D | K.MixAugmentationBaseV2)
    and not any(word in name for word in ("Base", "3D", "Dissolving"))
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "kind", [*KORNIA_2D, K.auto.RandAugment, K.auto.AutoAugment, K.auto.TrivialAugment], ids=lambda kind: kind.__name__
)
def test_every_kornia_augmentation_runs_repeatably_without_the_global_generator(kind):
    op = kind(*NEEDED.get(kind, ()), **({"p": 1.0} if "p" in inspect.signature(kind).parameters else {}))
    batch = {"image": [noise(3, 32, 32), noise(3, 48, 32), noise(3, 32, 32), noise(3, 48, 32)]}
    if kind is K.RandomTransplantation:
        batch = {"image": noise(4, 3, 32, 32), "mask": torch.randint(0, 3, (4, 32, 32))}
    state = torch.get_rng_state()
    first, second = (Pipeline(op, K.Resize((16, 16)), seed=1)(batch)["image"] for _ in range(2))
    assert first.shape == (4, 3, 16, 16)
    assert first.isfinite().all()
    assert torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


def test_an_unfused_op_touches_only_the_samples_that_drew_it():
    images = torch.rand(40, 3, 12, 12)
    out, blurred = Pipeline(K.RandomBoxBlur(p=0.5), seed=0)(images), kornia.filters.box_blur(images, 3)
    changed = (out != images).flatten(1).any(1)
    assert 8 < changed.sum() < 32
    torch.testing.assert_close(out[changed], blurred[changed])


def test_a_subclass_is_not_taken_for_its_parent():
    class Blank(K.RandomHorizontalFlip):
        def apply_transform(self, input, params, flags, transform=None):
            return input * 0

    assert Pipeline(Blank(p=1))(torch.ones(1, 3, 4, 4)).max() == 0


def test_explain():
    lines = (
        Pipeline(K.RandomCrop((8, 8)), augtta.OneOf(K.RandomHue(), K.RandomJPEG()), K.Normalize(0.5, 0.2))
        .explain()
        .splitlines()
    )
    assert [line.split(None, 1)[1] for line in lines] == [
        "fused: geometry",
        "chosen for each sample",
        "fused: colour",
        "runs in Kornia",
        "fused: normalisation",
    ]


def test_mixed_sizes_give_what_each_image_gives_alone(backend, device):
    images = [noise(3, 20, 31).to(device), noise(3, 44, 17).to(device), noise(3, 20, 31).to(device)]
    pipeline = Pipeline(
        K.ColorJitter(contrast=(0.5, 0.5)),
        kornia.filters.MedianBlur(3),
        K.Resize(12),
        K.CenterCrop(12),
        backend=backend,
    )
    torch.testing.assert_close(pipeline(images), torch.stack([pipeline(image) for image in images]))


def test_every_pixel_type_means_the_same():
    def run(images):
        return Pipeline.load("heavy", seed=0)(images)

    images = noise(2, 3, 30, 30)
    for same in (
        images / 255,
        (images.int() * 257).to(torch.uint16),
        [v2.functional.to_pil_image(image) for image in images],
        images.permute(0, 2, 3, 1).numpy(),
    ):
        torch.testing.assert_close(run(same), run(images), atol=1e-4, rtol=0)
    assert torch.equal(run(images[:, :1]), run(images[:, :1].expand(-1, 3, -1, -1)))


@pytest.mark.parametrize("last", [K.RandomRotation(30.0, p=0.5), K.RandomBoxBlur(p=0.5)])
def test_autocast_and_half_precision(last, backend, device):
    images = torch.rand(6, 3, 20, 300, device=device).bfloat16()
    want = Pipeline(last, seed=0, backend=backend)(images.float())
    with torch.autocast(device, torch.bfloat16):
        got = Pipeline(last, seed=0, backend=backend, dtype=torch.bfloat16, channels_last=True)(images)
    assert got.dtype == torch.bfloat16
    assert got.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(got.float(), want, atol=2**-8, rtol=0)


def test_gradients_are_kornias():
    ops = (
        K.RandomResizedCrop((9, 9)),
        K.RandomHorizontalFlip(),
        K.ColorJitter(0.2, 0.2, 0.2, 0.1),
        K.RandomGaussianBlur(3, (1, 2)),
        K.Normalize(0.5, 0.2),
    )
    images, gradients = (0.3 + 0.4 * torch.rand(4, 3, 12, 14)).requires_grad_(), []
    for backend in ("auto", "kornia"):
        out = Pipeline(*ops, seed=0, antialias=False, backend=backend)(images)
        gradients += torch.autograd.grad(out.square().sum(), images)
    assert gradients[0].abs().sum() > 0
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-3)
    with pytest.raises(ValueError, match="has no gradients"):
        Pipeline(*ops, backend="numba")(images)


def test_a_learnable_range_gets_its_gradient():
    degrees = torch.nn.Parameter(torch.tensor([5.0, 20.0]))
    pipeline = Pipeline(K.RandomRotation(degrees, p=1))
    pipeline(torch.rand(2, 3, 9, 9)).square().sum().backward()
    assert next(pipeline.parameters()).grad.abs().sum() > 0


def test_inside_a_compiled_module():
    images, pipeline = noise(2, 3, 20, 20), mixed()
    assert torch.equal(torch.compile(lambda x: pipeline(x) * 2, backend="eager")(images), mixed()(images) * 2)


@pytest.mark.parametrize("op", [K.ColorJitter(0.1), K.Normalize(0.5, 0.2), K.RandomJPEG(), augtta.RandAugment()])
@pytest.mark.parametrize(
    ("images", "advice"),
    [
        (torch.rand(2, 3, 16, 16) * 255, "uint8, or divide by 255"),
        (torch.randn(2, 3, 16, 16), "normalized=True"),
        (torch.full((2, 3, 16, 16), torch.nan), "NaN"),
    ],
)
def test_floats_outside_the_unit_range_are_refused(op, images, advice):
    with pytest.raises(ValueError, match=f"{type(op).__name__} needs floats in .*{advice}"):
        Pipeline(K.RandomHorizontalFlip(), op)(images)


def test_normalized_input_gives_the_raw_inputs_result():
    images = torch.rand(3, 3, 30, 30)
    got = Pipeline.load("heavy", seed=0, normalized=True)(
        v2.functional.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    )
    torch.testing.assert_close(got, Pipeline.load("heavy", seed=0)(images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([K.Resize(8)], "Resize leaves images of different sizes"),
        ([K.RandomHorizontalFlip()], "No op evens out"),
        ([K.RandomCrop((25, 25))], "RandomCrop: a 20×30 image is smaller.*pad_if_needed"),
        ([K.Normalize(0.5, 0.2), K.Normalize(0.5, 0.2)], "already normalised"),
        ([K.Normalize(0.5, 0.2), K.ColorJitter(0.1)], "ColorJitter needs values in"),
        ([K.Normalize((123.0, 116.0, 103.0), (58.0, 57.0, 57.0))], "divide 8-bit values by 255"),
        ([K.Normalize((0.5, 0.5), (0.2, 0.2))], "2 means"),
        ([K.RandomCrop((8, 8), 4, fill=128)], "Divide it by 255"),
        ([augtta.Cutout(fill=128)], "Cutout has the value 128.*Divide it by 255"),
        ([augtta.GaussianNoise((5, 20))], "Divide it by 255"),
        ([augtta.HSVShift(0.1, 30, 20)], "Divide it by 255"),
        ([K.RandomGaussianNoise(std=10)], "Divide it by 255"),
        ([K.RandomInvert(255)], "Divide it by 255"),
        ([K.Resize((100_000, 100_000))], "the limit is"),
        ([K.RandomAffine(0.0, scale=(0.0, 0.0), p=1)], "RandomAffine: it flattens"),
    ],
)
def test_errors_name_the_op(ops, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(*ops)([noise(3, 20, 30), noise(3, 30, 40)])


@pytest.mark.parametrize(
    ("argument", "message"),
    [([K.RandomInvert()], r"Pipeline\(\*ops\)"), ("resnet", "Pipeline.load"), (v2.RandomInvert(), "Pipeline.convert")],
)
def test_wrong_kinds_of_op(argument, message):
    with pytest.raises(TypeError, match=message):
        Pipeline(argument)


@pytest.mark.parametrize("preset", ["resnet", "heavy", "creative", "trivialaugment"])
def test_for_testing_is_the_usual_test_transform(preset):
    image = v2.functional.to_pil_image(noise(3, 301, 407))
    usual = v2.Compose(
        [
            v2.Resize(256),
            v2.CenterCrop(224),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    torch.testing.assert_close(Pipeline.load(preset).for_testing()(image), usual(image), atol=1.5 / 255 / 0.224, rtol=0)


def test_for_testing_undoes_a_padded_crop():
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(
        Pipeline(K.RandomCrop((32, 32), 4), augtta.Cutout(p=1), augtta.MixUp()).for_testing()(images), images
    )


def test_choices_open_containers_and_refuse_other_libraries():
    nested = Pipeline(augtta.OneOf(K.AugmentationSequential(K.RandomRotation(40.0, p=1), K.RandomInvert())))
    assert "Kornia" not in nested.explain()
    with pytest.raises(TypeError, match=r"Pipeline\.convert"):
        Pipeline(augtta.OneOf(v2.RandomRotation(40)))
    shared = augtta.OneOf(K.RandomRotation(40.0, p=1), K.ColorJitter(0.4), same_on_batch=True)
    assert distinct(Pipeline(shared)(noise(1, 3, 9, 9).expand(8, -1, -1, -1))) == 1


def test_each_branch_may_normalise():
    out = Pipeline(augtta.OneOf(K.Normalize(0.5, 0.25), K.Normalize(0.0, 0.25)), seed=0)(torch.ones(20, 1, 1, 1))
    assert out.unique().tolist() == [2, 4]


def test_for_testing_keeps_what_is_fixed():
    images = torch.rand(2, 3, 8, 8)
    inner = Pipeline(K.RandomInvert(p=1), K.RandomRotation(30.0, p=1))
    pipeline = Pipeline(inner, augtta.Chain(K.RandomHorizontalFlip(), K.Normalize(0.5, 0.5), p=0.9))
    torch.testing.assert_close(pipeline.for_testing()(images), 1 - 2 * images)


def test_for_testing_keeps_all_of_a_detection_image():
    out = Pipeline.load("detection").for_testing()(
        {"image": noise(3, 100, 320), "boxes": [[0, 0, 10, 10], [310, 90, 320, 100]]}
    )
    assert (out["image"].shape, out["boxes"].tolist()) == ((3, 640, 640), [[0, 220, 20, 240], [620, 400, 640, 420]])
