"""Segmenters and detectors by name give what their own libraries do."""

import pytest
import torch
import torchvision
from torchvision.transforms.v2.functional import to_pil_image

import augtta
from augtta.models.loading import head_of, stated_task
from augtta.models.processors import measure_whole
from tests.tta.models import Calling, smooth

transformers = pytest.importorskip("transformers")
LIMITED = {"size": {"shortest_edge": 96, "longest_edge": 160}}
NAMES = {"id2label": {0: "sky", 1: "sea", 2: "sand"}}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Detr", LIMITED),
        ("Yolos", LIMITED),
        ("Mask2Former", LIMITED),
        ("RTDetr", {"size": {"height": 96, "width": 128}}),
        ("Segformer", {"do_resize": False}),
    ],
)
def test_the_model_sees_what_its_processor_would_give(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model = Calling(lambda x: x)
    model.preprocessing = measure_whole(processor)
    for shape in [(120, 150), (300, 100)]:
        image = to_pil_image(smooth(1, *shape, grain=8)[0])
        augtta.TTA(model, "center", task="segmentation")(image)
        torch.testing.assert_close(
            model.seen[-1], processor(image, return_tensors="pt")["pixel_values"], atol=0.04, rtol=0
        )


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("MobileNetV2", {}, "crops"),
        ("Detr", {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}, "pads"),
    ],
)
def test_what_views_cannot_do_is_refused(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        measure_whole(getattr(transformers, f"{kind}ImageProcessor")(**settings))


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return augtta.load_model(str(folder))


def segformer():
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8, **NAMES
    )
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64}, do_reduce_labels=True)
    return transformers.SegformerForSemanticSegmentation(config), processor


def backbone(*stages):
    return transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=list(stages))


def mask2former():
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone(1, 2, 3, 4),
        **dict.fromkeys(
            ["feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim", "dim_feedforward"], 32
        ),
        encoder_layers=1,
        decoder_layers=2,
        num_attention_heads=2,
        num_queries=6,
        **NAMES,
    )
    processor = transformers.Mask2FormerImageProcessor(size={"height": 384, "width": 384})
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    # At random, all queries would choose one class and much the same mask.
    decoder = model.model.transformer_module
    for layer in (model.class_predictor, decoder.queries_features, decoder.decoder.mask_predictor.mask_embedder):
        for weight in layer.parameters():
            torch.nn.init.normal_(weight, std=weight.ndim - 1)
    return model, processor


@pytest.mark.parametrize(("make", "side"), [(segformer, 64), (mask2former, 384)])
def test_a_segmenter_gives_its_processors_masks(tmp_path, make, side):
    original, processor = make()
    model = saved(tmp_path, original, processor)
    assert (stated_task(model), head_of(model, 3).names) == ("segmentation", ["sky", "sea", "sand"])
    image = to_pil_image(smooth(1, side, side, grain=8)[0])
    with torch.no_grad():
        (want,) = processor.post_process_semantic_segmentation(
            original(**processor(image, return_tensors="pt")), [(side, side)]
        )
    assert len(want.unique()) > 1
    for activation in ("auto", "softmax") if make is mask2former else ("auto",):
        got = augtta.TTA(model, "center", task="masks", activation=activation)(image)
        assert (got == want).float().mean() > 0.999
    wide = augtta.TTA(model, "hflip", task="segmentation")(image.resize((50, 30)))
    assert wide.shape == (3, 30, 50)


def test_a_detector_gives_its_processors_boxes(tmp_path):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "d_model": 32}
    config = transformers.DetrConfig(backbone_config=backbone(4), num_queries=5, init_std=0.3, **sizes | NAMES)
    original, processor = transformers.DetrForObjectDetection(config), transformers.DetrImageProcessor(**LIMITED)
    model = saved(tmp_path, original, processor)
    config.num_labels = 5
    torch.save(transformers.DetrForObjectDetection(config).state_dict(), tmp_path / "own.pt")
    assert augtta.load_model(str(tmp_path), tmp_path / "own.pt").config.num_labels == 5
    image = to_pil_image(smooth(1, 96, 128, grain=8)[0])
    with torch.no_grad():
        (want,) = processor.post_process_object_detection(
            original(**processor(image, return_tensors="pt")), 0, [(96, 128)]
        )
    want["boxes"] = torchvision.ops.clip_boxes_to_image(want["boxes"], (96, 128))
    order = want["scores"].argsort(descending=True)
    got = augtta.TTA(model, "center", task=stated_task(model), min_score=0)(image)
    torch.testing.assert_close(got, {name: values[order] for name, values in want.items()}, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [("deeplabv3_mobilenet_v3_large", {"aux_loss": True}), ("ssdlite320_mobilenet_v3_large", {})],
)
def test_torchvisions_take_a_checkpoint_with_other_classes(tmp_path, name, options):
    trained = torchvision.models.get_model(name, weights_backbone=None, num_classes=4, **options)
    torch.save(trained.state_dict(), tmp_path / "own.pt")
    model = augtta.load_model(f"torchvision:{name}", tmp_path / "own.pt")
    for key, value in model.state_dict().items():
        assert torch.equal(value, trained.state_dict()[key])
    assert stated_task(model) == ("segmentation" if options else "detection")
