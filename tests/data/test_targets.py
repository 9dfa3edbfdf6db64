"""Masks and boxes from files."""

import json

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torch.utils.data import DataLoader
from torchvision.ops import masks_to_boxes

import augtta
from augtta import ImageLoader, Pipeline
from augtta.data.decoding import ImageError
from tests.data.loops import assert_same, encoded, epochs, make, samples, write

HEIGHT, WIDTH = 20, 32
BOX = [4, 2, 12, 8]


def picture(box=BOX, size=(HEIGHT, WIDTH)):
    pixels = np.zeros(size, np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return pixels


def voc(box=BOX, size=(HEIGHT, WIDTH), name="cat", more=""):
    corners = f"<xmin>{box[0] + 1}</xmin><ymin>{box[1] + 1}</ymin><xmax>{box[2]}</xmax><ymax>{box[3]}</ymax>"
    sides = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation>{sides}<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object></annotation>"


def yolo(box=BOX, size=(HEIGHT, WIDTH)):
    left, top, right, bottom = np.divide(box, size[::-1] * 2)
    return f"1 {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\n"


def coco(box=BOX, size=(HEIGHT, WIDTH), **more):
    left, top, right, bottom = box
    row = {
        "id": 1,
        "image_id": 7,
        "category_id": 3,
        "bbox": [left, top, right - left, bottom - top],
        "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        "keypoints": [left + 0.5, top + 0.5, 2],
    }
    image = {"id": 7, "file_name": "a.png", "height": size[0], "width": size[1]}
    return {"images": [image], "annotations": [row | more], "categories": [{"id": 3, "name": "cat"}]}


@pytest.fixture
def images(tmp_path):
    return write(tmp_path / "images" / "a.png", encoded(picture())).parent


@pytest.fixture
def scenes(tmp_path):
    """Seven images of a white box, with its mask and a COCO file."""
    described = {"images": [], "annotations": [], "categories": coco()["categories"]}
    for index in range(7):
        box, size = [2 + index, 3, 16 + index, 15], (HEIGHT + index, WIDTH)
        write(tmp_path / "images" / f"{index}.png", encoded(picture(box, size)))
        write(tmp_path / "masks" / f"{index}.png", encoded(picture(box, size) // 255))
        own = coco(box, size, image_id=index)
        described["images"].append(own["images"][0] | {"id": index, "file_name": f"{index}.png"})
        described["annotations"] += own["annotations"]
    return {"masks": tmp_path / "masks", "boxes": write(tmp_path / "boxes.json", json.dumps(described))}


def crop(seed=0, **options):
    return Pipeline(K.RandomCrop((18, 24)), K.RandomHorizontalFlip(), seed=seed, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_exif_never_parts_an_image_from_its_targets(tmp_path, orientation, drawn_on):
    file = write(tmp_path / "images" / "a.png", encoded(picture(), orientation=orientation))
    upright = np.array(ImageOps.exif_transpose(Image.open(file)))
    drawn = upright if drawn_on == "upright" else picture()
    want, box = (masks_to_boxes(torch.tensor(own)[None])[0] + torch.tensor([0, 0, 1, 1]) for own in (upright, drawn))
    box = box.int().tolist()
    write(tmp_path / "masks" / "a.png", encoded(drawn))
    write(tmp_path / "yolo" / "a.txt", yolo(box, drawn.shape))
    write(tmp_path / "voc" / "a.xml", voc(box, drawn.shape))
    write(tmp_path / "coco.json", json.dumps(coco(box, drawn.shape)))
    for option, name in [("masks", "masks"), ("boxes", "yolo"), ("boxes", "voc"), ("boxes", "coco.json")]:
        options = {option: tmp_path / name}
        if orientation in (2, 3, 4) or (orientation > 1 and name == "yolo"):
            with pytest.raises(ValueError, match=r"a\.png.*drawn_on="):
                list(ImageLoader(file.parent, on_error="skip", **options))
            options["drawn_on"] = drawn_on
        (sample,) = samples(file.parent, **options)
        assert np.array_equal(sample["image"][0], upright)
        if option == "masks":
            assert np.array_equal(sample["mask"], upright)
        else:
            torch.testing.assert_close(sample["boxes"][0], want)
    assert np.array_equal(sample["instance_masks"][0], upright > 0)
    x, y, _ = sample["keypoints"][0, 0].int()
    assert upright[y, x]


def test_a_mask_with_its_own_orientation_follows_that(tmp_path):
    for folder in ("images", "masks"):
        write(tmp_path / folder / "a.png", encoded(picture(), orientation=3))
    (sample,) = samples(tmp_path / "images", masks=tmp_path / "masks")
    assert_same(sample["mask"], sample["image"][0])


def paletted(indices, colours):
    image = Image.fromarray(indices, "P")
    image.putpalette(colours)
    return image


ONES = picture() // 255
RED = ONES[..., None] * np.uint8([128, 0, 0])


@pytest.mark.parametrize(
    ("name", "content", "values", "level"),
    [
        ("a.png", encoded(paletted(ONES * 2, [0, 0, 0, 9, 9, 9, 128, 0, 0]), transparency=0), None, 2),
        ("a_mask.gif", encoded(paletted(ONES, [0, 0, 0, 255, 255, 255])), None, 1),
        ("A.PNG", encoded(ONES > 0), None, 1),
        ("a.png", encoded(ONES.astype(np.uint16) * 1000), None, 1000),
        ("a.tif", encoded(ONES.astype(np.int32) * 70000, "TIFF"), None, 70000),
        ("a.png", encoded(np.dstack([ONES * 7] * 3)), None, 7),
        ("a.png", encoded(np.dstack([ONES * 7] * 3 + [ONES * 0 + 255])), None, 7),
        ("a.png", encoded(np.dstack([ONES * 0] * 3 + [picture()])), None, 255),
        ("a.png", encoded(picture()), [0, 255], 1),
        ("a.png", encoded(picture()), [0, 128], 255),
        ("a.jpg", encoded(picture(), "JPEG"), [0, 255], 1),
        ("a.png", encoded(RED), [(0, 0, 0), (0, 128, 0), (128, 0, 0)], 2),
        ("a.png", encoded(paletted(ONES, [0, 0, 0, 128, 0, 0])), [(0, 0, 0), (0, 128, 0), (128, 0, 0)], 2),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_masks_as_people_save_them(tmp_path, images, name, content, values, level):
    write(tmp_path / "masks" / name, content)
    (sample,) = samples(images, masks=tmp_path / "masks", mask_values=values)
    assert np.array_equal(sample["mask"], ONES.astype(int) * level)


@pytest.mark.parametrize(
    ("content", "values", "message"),
    [
        (encoded(picture(size=(10, 16))), None, r"it is 32×20, but .*masks/a\.png is 16×10"),
        (encoded(RED), None, "colours, not class numbers"),
        (encoded(picture(), "JPEG"), None, "mask_values="),
        (encoded(ONES * 3), [0, 1], "holds 3, which mask_values lacks"),
        (b"<html>", None, r"masks/a\.png is no usable target"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_masks_that_cannot_be_trusted(tmp_path, images, content, values, message):
    write(tmp_path / "masks" / "a.png", content)
    with pytest.raises(ImageError, match=message):
        list(ImageLoader(images, masks=tmp_path / "masks", mask_values=values))


def test_an_image_without_targets_is_named(tmp_path, images):
    write(images / "b.png", encoded(picture()))
    write(images / "masks" / "a.png", encoded(ONES))
    with pytest.raises(ValueError, match=r"b\.png has no mask"):
        ImageLoader(images, masks=images / "masks")
    assert len(ImageLoader(images, masks=images / "masks", unannotated="skip").dataset) == 1
    files = [images / "a.png", images / "b.png"]
    for boxes in (write(tmp_path / "yolo" / "a.txt", yolo()).parent, write(tmp_path / "c.json", json.dumps(coco()))):
        with pytest.raises(ValueError, match=r"b\.png has no "):
            ImageLoader(files, boxes=boxes)
        assert [len(own["boxes"]) for own in samples(files, boxes=boxes, unannotated="empty")] == [1, 0]


def test_namesakes_match_by_their_folders(tmp_path):
    for level, video in enumerate(["one", "two"]):
        write(tmp_path / "images" / video / "0.png", encoded(picture()))
        write(tmp_path / "masks" / video / "0.png", encoded(ONES * level))
    assert [own["mask"].max() for own in samples(tmp_path / "images", masks=tmp_path / "masks")] == [0, 1]
    with pytest.raises(ValueError, match="fits both"):
        ImageLoader(tmp_path / "images", masks=tmp_path / "masks" / "two")
    (tmp_path / "masks" / "one" / "0.png").unlink()
    with pytest.raises(ValueError, match=r"one/0\.png has no mask"):
        ImageLoader(tmp_path / "images", masks=tmp_path / "masks")
    for path in ("images/one/1.png", "masks/one/1.png"):
        write(tmp_path / path, encoded(ONES))
    with pytest.raises(ValueError, match=r"one/0\.png has no mask"):
        ImageLoader(tmp_path / "images" / "one", masks=tmp_path / "masks")


@pytest.mark.parametrize(
    "text",
    [
        yolo(),
        "\ufeff\r\n1.0\t0.25  0.25 2.5e-01 0.3 \r\n\r\n",
        "1 0.125 0.1 0.375 0.1 0.375 0.4 0.125 0.4",
    ],
)
def test_yolo_files_as_people_save_them(tmp_path, images, text):
    write(tmp_path / "labels" / "a.txt", text)
    write(tmp_path / "data.yaml", "names: [yes, no]")
    loader = ImageLoader(images, boxes=tmp_path / "labels")
    (batch,) = loader
    torch.testing.assert_close(batch["boxes"][0].cpu(), torch.tensor([BOX]).float())
    assert loader.classes[batch["box_labels"][0]] == "no"
    assert "instance_masks" not in batch or np.array_equal(batch["instance_masks"][0][0].cpu(), ONES)


def test_yolo_keypoints_need_their_shape(tmp_path, images):
    write(tmp_path / "labels" / "a.txt", yolo().strip() + " 0.25 0.2 2 0 0 0")
    with pytest.raises(ValueError, match="kpt_shape"):
        ImageLoader(images, boxes=tmp_path / "labels")
    write(tmp_path / "pose.yaml", "kpt_shape: [2, 3]\nnames: {0: a, 1: b}")
    assert samples(images, boxes=tmp_path / "labels")[0]["keypoints"].tolist() == [[[8, 4, 2], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 8 5 8 6", "not shares"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.9", "neither a class and a box"),
        ("a.txt", "\ncat 0.5 0.5 0.1 0.1", r"a\.txt:2"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "decimal points"),
        ("a.txt", "0 0.5 0.5 -0.1 0.1", "negative"),
        ("a.txt", "0 0.5 nan 0.1 0.1", "not shares"),
        ("a.xml", voc()[:-5], r"a\.xml is not a Pascal VOC file"),
        ("a.xml", voc([9, 2, 4, 8]), "ends before it starts"),
        ("a.xml", voc(size=(40, 64)), r"it is 32×20, but .*a\.xml says 64×40"),
        ("c.json", json.dumps(coco(size=(40, 64))), "says 64×40"),
        ("c.json", json.dumps(coco(image_id=8)), "image_id 8, but no such image"),
        ("c.json", json.dumps(coco(category_id=1)), "no such category"),
        ("c.json", json.dumps(coco(bbox=[4, 4, -1, 2])), "no x, y, width, height"),
        ("c.json", json.dumps(coco(segmentation={"size": [20, 32], "counts": [5, 5]})), "do not add up"),
        ("c.json", json.dumps(coco(segmentation=[[0, 0, 1e9, 0, 5, 5]])), "far outside"),
        ("c.json", json.dumps(coco()["annotations"]), "is not COCO's JSON"),
        ("c.json", json.dumps(coco())[:-9], "is not COCO's JSON"),
        ("c.json", json.dumps(coco()).replace("a.png", "b.png"), r"lists 'b\.png'"),
    ],
    ids=lambda value: value[:20],
)
def test_boxes_that_cannot_be_trusted(tmp_path, images, name, text, message):
    file = write(tmp_path / "boxes" / name, text)
    with pytest.raises(ValueError, match=message):
        list(ImageLoader(images, boxes=file if name == "c.json" else file.parent))


def test_voc_parts_are_no_objects_and_all_splits_number_alike(tmp_path, images):
    part = "<difficult>1</difficult><part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
    write(tmp_path / "val" / "a.xml", voc(name="emu", more=part))
    write(tmp_path / "val" / "b.xml", voc(name="cat"))
    (sample,) = samples(images, boxes=tmp_path / "val")
    assert (sample["boxes"].tolist(), sample["box_labels"].tolist(), sample["iscrowd"].tolist()) == ([BOX], [1], [1])
    for name in ("cat", "dog"):
        write(tmp_path / "train" / f"{name}.xml", voc(name=name))
    with pytest.raises(ValueError, match="'emu' here and 'dog' there"):
        ImageLoader(images, boxes=tmp_path / "val")
    assert samples(images, boxes=tmp_path / "val", classes=["cat", "dog", "emu"])[0]["box_labels"] == 2


def test_coco_outlines_have_the_pixels_of_cocos_own_tools(tmp_path, images):
    random = np.random.default_rng(0)
    noise = [np.asfortranarray(random.random((HEIGHT, WIDTH)) < share, np.uint8) for share in (0.01, 0.5, 0.99)]
    runs = [{"size": [HEIGHT, WIDTH], "counts": coco_masks.encode(own)["counts"].decode()} for own in noise]
    polygons = [random.uniform(-2, 30, (count, 10)).tolist() for count in (1, 2)]
    outlines = [*polygons, *runs, {"size": [HEIGHT, WIDTH], "counts": [0, 100, 500, 40]}]
    rows = [coco(id=index, segmentation=own, iscrowd=index > 1)["annotations"][0] for index, own in enumerate(outlines)]
    file = write(tmp_path / "c.json", json.dumps(coco() | {"annotations": rows}))
    theirs = COCO(file)
    (sample,) = samples(images, boxes=file)
    assert np.array_equal(sample["instance_masks"], [theirs.annToMask(row) for row in rows])
    assert sample["iscrowd"].tolist() == [0, 0, 1, 1, 1, 1]
    (sample,) = samples(images, boxes=file, segmentation="polygons")
    assert [len(own) for own in sample["polygons"]] == [1, 2, 0, 0, 0, 0]
    np.testing.assert_allclose(sample["polygons"][1][1].ravel(), polygons[1][1], rtol=1e-6)
    assert "instance_masks" not in samples(images, boxes=file, segmentation=None)[0]


def test_cocos_ids_are_kept(tmp_path, images):
    text = "\ufeff" + json.dumps(coco(image_id="7", area=40)).replace("a.png", "C:\\\\data\\\\a.jpg")
    for classes, label in [(None, 3), (["dog", "cat"], 1)]:
        loader = ImageLoader(images, boxes=write(tmp_path / "c.json", text), classes=classes)
        (batch,) = loader
        assert (batch["image_id"], batch["box_labels"][0].item(), batch["area"][0].item()) == ([7], label, 40)
        assert (loader.classes[label], loader.dataset.objects.category_ids[label]) == ("cat", 3)


def test_all_targets_follow_the_pixels(tmp_path, scenes):
    for batch in make(tmp_path / "images", crop(), **scenes):
        shown = batch["image"][:, 0] > 0.5
        assert_same(batch["mask"].bool(), shown)
        assert_same(torch.cat(batch["instance_masks"]), shown)
        assert_same(torch.cat(batch["boxes"]).cpu(), masks_to_boxes(shown).cpu() + torch.tensor([0, 0, 1, 1]))


@pytest.mark.parametrize("cache", ["ram", "disk"])
@pytest.mark.parametrize("max_side", [None, 30])
def test_caches_keep_the_targets_and_the_loop_cannot_change_them(tmp_path, scenes, decodes, cache, max_side):
    options = scenes | {"max_side": max_side, "device": "cpu", "batch_size": 1}
    pipeline = Pipeline(K.RandomHorizontalFlip(), seed=0), Pipeline(seed=0)
    want = epochs(make(tmp_path / "images", pipeline, **options))
    decodes.clear()
    place = {"cache_dir": tmp_path / "cache"} if cache == "disk" else {}
    loader = make(tmp_path / "images", pipeline, cache=cache, **options, **place)
    for batch, same in zip((batch for _ in range(3) for batch in loader), want, strict=True):
        assert_same(batch, same)
        for role in ("mask", "instance_masks", "boxes", "box_labels", "keypoints"):
            batch[role][1][0].zero_()
    assert len(decodes) == 7


def test_skipping_keeps_targets_in_line(tmp_path, scenes):
    write(tmp_path / "masks" / "3.png", b"")
    (batch,) = make(tmp_path / "images", crop(), batch_size=7, on_error="skip", paths=True, **scenes)
    assert_same(batch["mask"].bool(), batch["image"][:, 0] > 0.5)
    assert [int(path[-5]) for path in batch["path"]] == batch["image_id"]
    assert sorted(batch["image_id"]) == [0, 1, 2, 4, 5, 6]


@pytest.mark.parametrize("orientation", [1, 6])
def test_max_side_shrinks_a_photo_with_its_targets(tmp_path, orientation):
    size, box = (403, 645), [80, 40, 400, 243]
    noise = np.random.default_rng(0).integers(0, 60, (40, 64, 3), np.uint8)
    pixels = np.maximum(Image.fromarray(noise).resize(size[::-1], Image.BICUBIC), picture(box, size)[..., None])
    file = write(tmp_path / "images" / "a.png", encoded(pixels, "JPEG", orientation, quality=95))
    write(tmp_path / "masks" / "a.png", encoded(picture(box, size)))
    options = {"masks": tmp_path / "masks", "boxes": write(tmp_path / "c.json", json.dumps(coco(box, size)))}
    (batch,) = ImageLoader(file.parent, max_side=100, device="cpu", **options)
    shrunk = (100, 62) if orientation == 1 else (62, 100)
    want = np.array(ImageOps.exif_transpose(Image.open(file)).resize(shrunk, Image.BICUBIC))
    assert np.abs(batch["image"][0].permute(1, 2, 0).numpy() - want.astype(int)).mean() < 0.7
    assert np.array_equal(batch["mask"][0] > 0, batch["instance_masks"][0][0])
    found = masks_to_boxes(batch["mask"][0][None]) + torch.tensor([0, 0, 1, 1])
    torch.testing.assert_close(batch["boxes"][0], found, atol=0.5, rtol=0)
    torch.testing.assert_close(batch["area"][0], batch["mask"][0].count_nonzero()[None].float(), rtol=0.04, atol=0)
    assert next(iter(ImageLoader(file.parent, labels=False, max_side=1000))).sizes.max() == 645


def test_masks_in_memory():
    masks = np.random.default_rng(0).integers(0, 2, (6, HEIGHT, WIDTH), np.uint8)
    for batch in make(masks * 255, crop(), masks=masks * 9, mask_values=[0, 9], labels=masks.sum((1, 2), int)):
        assert_same(batch["mask"].float(), batch["image"][:, 0])
        assert batch["label"].min() > 200


def test_wrap_takes_encoded_masks(tmp_path, scenes):
    files = [[path.read_bytes() for path in sorted((tmp_path / name).iterdir())] for name in ("images", "masks")]
    plain = DataLoader(list(zip(*files, strict=True)), 5, collate_fn=augtta.collate)
    want = make(tmp_path / "images", crop(), masks=scenes["masks"], shuffle=False, gpu_share=0)
    assert_same(list(augtta.wrap(plain, crop(), keys=("image", "mask"))), [list(own.values()) for own in want])
    for image in (encoded(picture(), orientation=6), torch.tensor(picture()).rot90(-1)[None]):
        mask = encoded(picture(), orientation=None if isinstance(image, bytes) else 6)
        (batch,) = augtta.wrap([{"image": [image], "mask": [mask]}], Pipeline())
        assert_same(batch["mask"] / 255, batch["image"][:, 0])


def test_real_masks_and_boxes_agree(data):
    for sample in samples(data / "coco" / "images", masks=data / "coco" / "masks", boxes=data / "coco" / "boxes")[:10]:
        for left, top, right, bottom in sample["boxes"][sample["box_labels"] == 0].round().int().tolist():
            assert (sample["mask"][top:bottom, left:right] == 1).any()  # a person, in both numberings
