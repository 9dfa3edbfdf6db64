import inspect

import kornia.augmentation as K
import pytest
import timm
import torch

import augtta
from augtta import Pipeline
from augtta.pipeline.config.names import OPS
from augtta.pipeline.options import Convention
from tests.pipeline.cases import COLOUR, GEOMETRY, NEEDED, POLICIES, name

IMAGES = torch.randint(0, 256, (4, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
UNFUSED = [
    K.RandomThinPlateSpline(0.1, p=1),
    K.RandomPlanckianJitter("CIED"),
    K.RandomSaltAndPepperNoise((0.1, 0.2), (0.1, 0.3)),
    K.RandomMotionBlur(5, 20.0, 0.3, "reflect"),
    K.RandomPlasmaShadow((0.2, 0.3), (-0.5, -0.1)),
    K.RandomRGBShift(0.1, 0.2, 0.3, same_on_batch=True),
    K.RandomCrop((32, 32), 4, p=0.5),
]


def load(tmp_path, text, **options):
    path = tmp_path / "pipeline.yaml"
    path.write_bytes(text.encode())
    return Pipeline.load(path, seed=0, **options)


def reloaded(pipeline, tmp_path):
    pipeline.save(tmp_path / "saved.yaml")
    return Pipeline.load(tmp_path / "saved.yaml", seed=0)


@pytest.mark.parametrize("op", GEOMETRY + COLOUR + POLICIES + UNFUSED, ids=name)
def test_saving_keeps_every_argument(op, tmp_path):
    pipeline = Pipeline(op, seed=0, antialias=False)
    torch.testing.assert_close(reloaded(pipeline, tmp_path)(IMAGES), pipeline(IMAGES), atol=1e-6, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "kind", [kind for kind in OPS.values() if kind.__module__.startswith("kornia")], ids=lambda kind: kind.__name__
)
def test_every_kornia_op_can_be_saved(kind, tmp_path):
    pipeline = Pipeline(
        kind(*NEEDED.get(kind, ()), **({"p": 0.9} if "p" in inspect.signature(kind).parameters else {})),
        K.Resize((9, 9)),
        seed=0,
    )
    batch = {"image": IMAGES} | ({"mask": IMAGES[:, 0] % 3} if kind is K.RandomTransplantation else {})
    torch.testing.assert_close(
        reloaded(pipeline, tmp_path)(batch)["image"], pipeline(batch)["image"], atol=1e-6, rtol=0
    )


def test_options_are_saved(tmp_path):
    options = {
        "antialias": False,
        "dtype": torch.bfloat16,
        "channels_last": True,
        "mask_fill": -100,
        "min_visibility": 0.3,
        "flip_pairs": ((1, 2),),
        "drop_keypoints": True,
        "mask_dtype": torch.int64,
        "box_format": "yolo",
        "batching": "pad",
        "pad_multiple": 32,
        "units": "raw",
        "convention": Convention("albumentations", keypoint_format="yx"),
    }
    assert reloaded(Pipeline(**options), tmp_path)._settings() == options | {"normalized": False}


def test_default_options_are_not_saved(tmp_path):
    Pipeline().save(tmp_path / "saved.yaml")
    assert (tmp_path / "saved.yaml").read_text() == "version: 1\nops: []\n"


@pytest.mark.parametrize("preset", augtta.presets())
def test_presets_are_fused_and_adapt(preset):
    pipeline = Pipeline.load(preset, size=(40, 48), mean=(0, 0, 0), std=(1, 1, 1), seed=0)
    assert "Kornia" not in pipeline.explain()
    images = torch.full((4, 3, 44, 52), 128, dtype=torch.uint8)
    assert pipeline(images).shape == (4, 3, 40, 48)
    torch.testing.assert_close(pipeline.for_testing()(images)[..., 20, 24], torch.full((4, 3), 128 / 255))


def test_the_list_of_presets():
    assert " ".join(augtta.presets()) == (
        "cifar creative detection dino-global-1 dino-global-2 dino-local heavy mnist randaugment resnet resnet-paper "
        "segmentation simclr standard timm trivialaugment yolo"
    )


def test_a_model_sets_size_and_statistics():
    crop, _, normalize = Pipeline.load("resnet", model=timm.create_model("test_vit.r160_in1k")).ops
    assert (crop.size, crop.short_side, normalize.flags["std"].tolist()) == ((160, 160), (183, 343), [0.5] * 3)
    with pytest.raises(ValueError, match="Pass size=, mean= and std="):
        Pipeline.load("resnet", model=torch.nn.Linear(1, 1))


CLEAN = "version: 1\nops:\n  - RandomRotation: {degrees: 10, p: 0.9}\n  - RandomHorizontalFlip\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "  \r\n"),
        "---\nops:\n- RandomRotation:\n    p: 9e-1\n    degrees: "
        "[-010, 1e1]  # either way\n\n- RandomHorizontalFlip:\nversion: '1'",
        '{"version": 1.0, "ops": [{"RandomRotation": {"degrees": 10.0, "p": 0.9}}, {"RandomHorizontalFlip": {}}]}',
    ],
)
def test_files_as_people_write_them(tmp_path, text):
    assert torch.equal(load(tmp_path, text)(IMAGES), load(tmp_path, CLEAN)(IMAGES))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RandomRotation", "RandomRotaton", r"yaml:3:5: .*Did you mean RandomRotation\?"),
        ("RandomHorizontalFlip", "randomhorizontalflip", r"yaml:4:5: .*Did you mean RandomHorizontalFlip\?"),
        ("degrees", "degres", r"yaml:3:22: .*Did you mean degrees\?"),
        ("degrees: 10, ", "", "needs degrees"),
        ("0.9", "90", "yaml:3:38: p must be a probability"),
        ("0.9", "0,9", "is not an argument"),
        ("0.9", "0.9, p: 1", "given twice"),
        ("0.9", "0.9, same_on_batch: nope", "true or false"),
        ("10", "(-10, 10)", "is not an argument|number"),
        ("10", "5:10", r"write a range as \[low, high\]"),
        ("10", ".nan", "must be a number"),
        ("10", "[20, 10]", "yaml:3:5: RandomRotation: "),
        ("10", "!!python/object/apply:os.getcwd []", "expected a number"),
        ("10", "!!python/name:os.system ''", "expected a number"),
        ("RandomHorizontalFlip", "os.system", "is not an op"),
        ("RandomHorizontalFlip", "RandomDissolving", "is not an op"),
        ("  - RandomH", "\t- RandomH", "spaces, not tabs"),
        ("version: 1", "version:\N{NO-BREAK SPACE}1", "has no-break spaces"),
        ("version: 1", "version: 2", "needs a newer augtta"),
        ("version: 1\n", "", "needs `version: 1`"),
        ("ops:", "antialiase: true\nops:", r"Did you mean antialias\?"),
        ("ops:", "min_visibility: 3\nops:", "yaml:2:17: min_visibility"),
        ("ops:", "dtype: flaot16\nops:", r"yaml:2:8: .*Did you mean float16\?"),
        ("ops:", "flip_pairs: [[1, 2], [2, 3]]\nops:", "yaml:2:13: flip_pairs must be pairs of distinct"),
        ("ops:", "roles: {photo: picture}\nops:", "yaml:2:8: roles must be .* which are image"),
        ("{degrees: 10, p: 0.9}", "10", "yaml:3:21: expected `name: value` pairs"),
        ("{degrees: 10, p: 0.9}", "{p: 0.9}", "yaml:3:5: RandomRotation needs degrees"),
        ("RandomHorizontalFlip", "OneOf: {ops: [RandomInvert: {p: 2}]}", "yaml:4:37: p must be a probability"),
        ("10", "{low: 1}", "yaml:3:31: degrees must be a number"),
        ("10", "&a [*a, *a]", "more than 100,000 values"),
        ("10", "[" * 5000, "YAML"),
        ("ops:", "#" * 2**20 + "\nops:", "larger than the limit"),
        (CLEAN, "", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_placed_and_named(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, CLEAN.replace(old, new))


def test_an_unknown_preset():
    with pytest.raises(ValueError, match=r"Did you mean resnet\?"):
        Pipeline.load("resnt")


def test_own_ops_need_registering(tmp_path):
    class Dim(torch.nn.Module):
        def __init__(self, factor: float = 0.5):
            super().__init__()
            self.factor = factor

        def forward(self, images):
            return images * self.factor

    (tmp_path / "saved.yaml").write_text("kept")
    with pytest.raises(ValueError, match="register_op"):
        reloaded(Pipeline(Dim(0.25)), tmp_path)
    assert (tmp_path / "saved.yaml").read_text() == "kept"
    augtta.register_op(Dim)
    assert torch.equal(reloaded(Pipeline(Dim(0.25)), tmp_path)(IMAGES), IMAGES / 255 * 0.25)


def test_an_own_op_may_have_any_argument_names(tmp_path):
    @augtta.register_op
    class Tagged(torch.nn.Identity):
        def __init__(self, copy: bool = False, model_name="", schema=None):
            super().__init__()
            self.given = copy, model_name, schema

    (op,) = load(tmp_path, "version: 1\nops: [Tagged: {copy: true, model_name: a, schema: [1, [b]]}]").ops
    assert op.given == (True, "a", (1, ("b",)))
