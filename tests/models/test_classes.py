import pytest
from torchvision.models import ResNet18_Weights

from augtta.models.classes import Head, imagenet_head, match_classes, published_head, read_classes

IMAGENET = imagenet_head()
TWELVE = [str(number) for number in range(12)]


def match(names, head, numbered=False):
    names = names if numbered else sorted(names)
    found, _ = match_classes(names, range(len(names)), head, numbered)
    return {names[index]: output for index, output in found.items()}


def test_ids_names_and_numbers():
    assert match(["n03888257", "n01440764-tench"], IMAGENET) == {"n03888257": 701, "n01440764-tench": 0}
    assert match(["Golf_Ball", "Tinca tinca", "cardigan", "Cardigan"], IMAGENET) == {
        "Golf_Ball": 574,
        "Tinca tinca": 0,
        "cardigan": 474,
        "Cardigan": 264,
    }
    assert match([str(number) for number in range(1000)], IMAGENET)["100"] == 100


def test_a_head_of_ones_own():
    assert match(["b", "a"], Head(2)) == {"a": 0, "b": 1}
    assert match(["1", "2", "3"], Head(3)) == {"1": 0, "2": 1, "3": 2}
    assert match([f"{number:02}" for number in range(12)], Head(12))["10"] == 10
    assert match(TWELVE, Head.named(sorted(TWELVE), exact=True))["10"] == 2
    assert match(TWELVE, Head(12), numbered=True)["10"] == 10
    assert match(["1", "2"], Head.named(["001", "002", "003"], exact=True), numbered=True) == {"1": 0, "2": 1}
    assert match(["n03888257"], Head(1000)) == {"n03888257": 701}


@pytest.mark.parametrize(
    ("names", "head", "message"),
    [
        (TWELVE, Head(12), "as text they sort 0, 1, 10, 11.*--classes"),
        (["0", "3"], Head(12), "--classes"),
        (["a", "b"], Head(3), "--classes"),
        (["tench", "goldfisch"], IMAGENET, "Did you mean goldfish"),
        (["crane"], IMAGENET, "n02012849.*n03126707"),
        (["1", "1000"], IMAGENET, "numbered 0 to 999"),
        (["cats", "dog"], Head.named(["dog", "cat"]), "'cats'"),
        (["x", "y"], Head.named(["a", "b"], exact=True), "match none"),
        (["0", "1"], Head.named(["1", "2"], exact=True), "'0'"),
    ],
)
def test_what_cannot_be_matched_is_refused(names, head, message):
    with pytest.raises(ValueError, match=message):
        match(names, head)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "n01440764 tench, Tinca tinca\n\ncat"),
        ("a.json", '["tench", "cat"]'),
        ("a.json", '{"cat": 1, "tench": 0}'),
        ("a.json", '{"cat": "1", "tench": 0.0}'),
        ("a.json", '{"1": "cat", "0": ["n01440764", "tench"]}'),
    ],
)
def test_lists_of_names(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert match(["cat", "tench"], read_classes(str(tmp_path / name), 2)) == {"tench": 0, "cat": 1}


CATEGORIES = ResNet18_Weights.DEFAULT.meta["categories"]


def test_folders_named_as_torchvision_names_imagenets_classes():
    assert match(CATEGORIES, IMAGENET) == {name: index for index, name in enumerate(CATEGORIES)}
    assert match(["crane", "crane_bird"], IMAGENET) == {"crane": 517, "crane_bird": 134}


@pytest.mark.parametrize("names", [["0", "701"], ["n01440764", "n03888257"], ["tench", "parachute"]])
@pytest.mark.parametrize(("labels", "start"), [(["background", *CATEGORIES], 1), ([*CATEGORIES, "background"], 0)])
def test_a_background_class_does_not_shift_imagenets(names, labels, start):
    assert match(names, published_head(labels)) == {names[0]: start, names[1]: start + 701}


def test_numbers_that_may_count_other_classes_than_the_heads():
    assert match(["1", "1000"], published_head(["background", *CATEGORIES])) == {"1": 1, "1000": 1000}
    assert match(["n03888257"], Head(1001)) == {"n03888257": 702}
    for head in (Head(1001), imagenet_head("imagenet-12k")):
        with pytest.raises(ValueError, match="WordNet id"):
            match(["0", "701"], head, numbered=True)


def test_sorted_order_is_not_assumed_of_a_model_whose_names_are_in_another():
    with pytest.raises(ValueError, match="match none"):
        match(["cats", "dogs"], Head.named(["dog", "cat"]))


@pytest.mark.parametrize("text", ["1,dog\n0,cat", "dog\t2\ncat\t1"])
def test_numbers_in_a_list_of_names_must_follow_its_lines(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(ValueError, match="another order"):
        read_classes(str(tmp_path / "classes.txt"), 2)


def test_a_coco_file_names_the_outputs_by_category_id(tmp_path):
    (tmp_path / "coco.json").write_text(
        '{"images": [], "categories": [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}]}'
    )
    assert read_classes(str(tmp_path / "coco.json"), 4).names == ["0", "person", "2", "car"]
