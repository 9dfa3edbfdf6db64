"""For each converted op: arguments that make it, and another value for every argument of its constructor.

A value changes what the op does, unless it is `Inert`. `With` changes further arguments, without which it would not.
"""

from dataclasses import dataclass
from typing import Any

import albumentations as A
import cv2
import torch
from torchvision import transforms as v1

BILINEAR = v1.InterpolationMode.BILINEAR
NEAREST = v1.InterpolationMode.NEAREST


@dataclass
class Inert:
    """A value that does not show in a few images and masks. If it means anything, it has a test of its own."""

    value: Any


@dataclass
class With:
    value: Any
    others: dict[str, Any]


chance = {"p": 0.3}
filters = {"interpolation": cv2.INTER_NEAREST, "mask_interpolation": cv2.INTER_LINEAR}
edges = {"border_mode": cv2.BORDER_REFLECT_101, "fill": 200, "fill_mask": 250}


def _albumentations():
    resizing = filters | {"area_for_downscale": "image_mask"} | chance
    warping = filters | edges | {"rotate_method": Inert("ellipse")} | chance
    children = [A.InvertImg(p=1), A.RandomGamma((300, 300), p=1)]
    container = {"transforms": [A.VerticalFlip(p=1), A.ToGray(p=1)]} | chance
    declaring = {
        "bbox_params": Inert(A.BboxParams("pascal_voc")),
        "keypoint_params": Inert(A.KeypointParams("xy")),
        "additional_targets": Inert({"right": "image"}),
        "is_check_shapes": Inert(False),
    }
    choice = container | {"n": 2, "replace": With(True, {"n": 2})}
    crop = {"height": 30, "width": 12, "pad_if_needed": Inert(True)} | chance
    padded = {"height": 40, "width": 40, "pad_if_needed": True}
    crop |= {name: With(value, padded) for name, value in (edges | {"pad_position": "bottom_right"}).items()}
    crop["height"] = 10
    max_size = resizing | {"max_size": 17, "max_size_hw": With((9, 20), {"max_size": None})}
    steady = {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0)}
    shifts = {f"{name}_shift_limit": (0, 0) for name in ("hue", "sat", "val")}
    rgb = {f"{name}_shift_limit": (0, 0) for name in "rgb"}
    holes = {"num_holes_range": (1, 1), "hole_height_range": (6, 6), "hole_width_range": (6, 6)}
    plain = ["HorizontalFlip", "VerticalFlip", "Transpose", "RandomRotate90", "D4", "SquareSymmetry", "InvertImg"]
    return dict.fromkeys([*plain, "TimeReverse", "ChannelShuffle", "ToSepia"], ({}, chance)) | {
        "NoOp": ({}, {"p": Inert(0.3)}),
        "ToTensorV2": ({}, {"transpose_mask": Inert(True), "p": Inert(0.3)}),
        "ToFloat": ({}, {"max_value": 1000, "p": Inert(0.3)}),
        "Compose": (
            {"transforms": [A.Resize(12, 12)]},
            container
            | declaring
            | {
                "mask_interpolation": cv2.INTER_LINEAR,
                "strict": Inert(True),
                "seed": Inert(3),
                "save_applied_params": Inert(True),
            },
        ),
        "ReplayCompose": (
            {"transforms": [A.Resize(12, 12)]},
            container | declaring | {"save_key": Inert("drawn")},
        ),
        "OneOrOther": (
            {"first": children[0], "second": children[1], "p": 0.5},
            {
                "first": A.ToGray(p=1),
                "second": A.VerticalFlip(p=1),
                "transforms": [A.ToGray(p=1), *children],  # of which it takes the first and the last
                "p": 0.02,
            },
        ),
        "Sequential": ({"transforms": children}, container),
        "OneOf": ({"transforms": children}, container),
        "SomeOf": ({"transforms": children}, choice),
        "RandomOrder": ({"transforms": children}, choice),
        "Resize": ({"height": 9, "width": 11}, resizing | {"height": 31, "width": 40}),
        "LongestMaxSize": ({"max_size": 11}, max_size),
        "SmallestMaxSize": ({"max_size": 7}, max_size),
        "RandomScale": ({"scale_limit": (-0.55, -0.55)}, resizing | {"scale_limit": (0.2, 0.9)}),
        "RandomResizedCrop": (
            {"size": (7, 9), "scale": (1, 1), "ratio": (1.25, 1.25)},
            resizing | {"size": (12, 5), "scale": (0.1, 0.2), "ratio": (0.3, 0.4)},
        ),
        "RandomSizedCrop": (
            {"min_max_height": (24, 24), "size": (7, 9), "w2h_ratio": 1.25},
            resizing | {"min_max_height": (4, 9), "size": (12, 5), "w2h_ratio": 0.3},
        ),
        "RandomCrop": ({"height": 20, "width": 20}, crop),
        "CenterCrop": ({"height": 20, "width": 20}, crop),
        "PadIfNeeded": (
            {"min_height": 40, "min_width": 40},
            edges
            | chance
            | {
                "min_height": 33,
                "min_width": 33,
                "pad_height_divisor": With(16, {"min_height": None}),
                "pad_width_divisor": With(16, {"min_width": None}),
                "position": "top_left",
            },
        ),
        "Rotate": ({"limit": (35, 35)}, warping | {"limit": (-80, 0), "crop_border": True}),
        "SafeRotate": ({"limit": (35, 35)}, warping | {"limit": (-80, 0)}),
        "Affine": (
            {"rotate": (35, 35)},
            warping
            | {
                "scale": (0.5, 0.9),
                "translate_percent": (0.19, 0.19),
                "translate_px": (3, 4),
                "rotate": (-80, 0),
                "shear": (10, 30),
                "fit_output": True,
                "keep_ratio": With(True, {"scale": (0.2, 1.5), "rotate": 0}),
                "balanced_scale": With(True, {"scale": (0.3, 5)}),
            },
        ),
        "ShiftScaleRotate": (
            {"shift_limit": (0, 0), "scale_limit": (0, 0), "rotate_limit": (35, 35)},
            warping
            | dict.fromkeys(["shift_limit", "shift_limit_x", "shift_limit_y"], (0.1, 0.3))
            | {"scale_limit": (-0.5, -0.2), "rotate_limit": (-80, 0)},
        ),
        "Normalize": (
            {"mean": 0.4, "std": 0.5},
            chance | {"mean": (0.1, 0.2, 0.3), "std": 0.9, "max_pixel_value": 200, "normalization": "min_max"},
        ),
        "RandomBrightnessContrast": (
            {"brightness_limit": (0.3, 0.3), "contrast_limit": (0.2, 0.2)},
            chance
            | {
                "brightness_limit": (-0.4, 0),
                "contrast_limit": (-0.6, 0),
                "brightness_by_max": False,
                "ensure_safe_range": True,
            },
        ),
        "ColorJitter": (
            steady | {"brightness": (0.7, 0.7)},
            dict.fromkeys(steady, (0.2, 0.4)) | chance,
        ),
        "HueSaturationValue": (shifts | {"val_shift_limit": (-60, -60)}, dict.fromkeys(shifts, (25, 45)) | chance),
        "RGBShift": (rgb | {"r_shift_limit": (-50, -50)}, dict.fromkeys(rgb, (30, 60)) | chance),
        "RandomGamma": ({"gamma_limit": (200, 200)}, {"gamma_limit": (30, 70)} | chance),
        "ToGray": ({}, {"num_output_channels": 1, "method": "max"} | chance),
        "Solarize": ({}, {"threshold_range": (0.1, 0.3)} | chance),
        "Posterize": ({"num_bits": 2}, {"num_bits": (1, 1)} | chance),
        "GaussNoise": (
            {"std_range": (0.2, 0.2)},
            chance | {"std_range": (0, 0.1), "mean_range": (0.1, 0.3), "per_channel": False, "noise_scale_factor": 0.2},
        ),
        "GaussianBlur": (
            {"blur_limit": (9, 9), "sigma_limit": (4, 4)},
            {"blur_limit": (3, 3), "sigma_limit": (0.3, 0.6)} | chance,
        ),
        "CoarseDropout": (
            holes | {"num_holes_range": (3, 3)},
            chance
            | {
                "num_holes_range": (8, 12),
                "hole_height_range": (15, 20),
                "hole_width_range": (15, 20),
                "fill": 255,
                "fill_mask": 250,
            },
        ),
    }


def _albumentations_crops():
    beyond = {"x_max": 40, "y_max": 36, "pad_if_needed": True}
    borders = [f"crop_{side}" for side in ("left", "right", "top", "bottom")]
    return {
        "Crop": (
            {"x_max": 20, "y_max": 18},
            chance
            | {"x_min": 7, "y_min": 5, "x_max": 12, "y_max": 9}
            | {"pad_if_needed": With(True, {"x_max": 40, "pad_position": "top_left"})}
            | {"pad_position": With("bottom_right", beyond)}
            | {name: With(value, beyond | {"pad_position": "top_left"}) for name, value in edges.items()},
        ),
        "CropAndPad": (
            {"px": (9, -3, 5, 12)},
            filters
            | edges
            | chance
            | {
                "px": ((-8, -2), (0, 9), (3, 12), (-5, 5)),
                "percent": With((-0.3, 0.1, 0.25, -0.15), {"px": None}),
                "keep_size": False,
                "fill_mask": With(250, {"keep_size": False}),  # OpenCV resizes masks half a pixel off
                "sample_independently": With(False, {"px": (-8, 12)}),
            },
        ),
        "RandomCropFromBorders": (
            dict.fromkeys(borders, 0.0) | {"crop_left": 0.3},
            dict.fromkeys(borders, 0.65) | chance,
        ),
        "CropNonEmptyMaskIfExists": (
            {"height": 6, "width": 6},
            chance
            | {"height": 15, "width": 15, "ignore_values": list(range(20, 100, 10)), "ignore_channels": Inert([1])},
        ),
        "Pad": ({"padding": (4, 7)}, edges | chance | {"padding": (1, 6, 20, 9)}),
    }


def _albumentations_distortions():
    distorting = filters | edges | chance | {"keypoint_remapping_method": Inert("direct")}
    return {
        "Perspective": (
            {"scale": (0.15, 0.15), "fit_output": True},
            filters | edges | chance | {"scale": (0.01, 0.03), "keep_size": False, "fit_output": False},
        ),
        "GridDistortion": (
            {"num_steps": 3, "distort_limit": (0.45, 0.45), "normalized": False},
            distorting
            | {
                "num_steps": With(7, {"normalized": True}),
                "distort_limit": (-0.6, -0.2),
                "normalized": True,
            },
        ),
        "OpticalDistortion": (
            {"distort_limit": (1.5, 1.5)},
            distorting | {"distort_limit": (-0.9, -0.3), "mode": "fisheye"},
        ),
        "ElasticTransform": (
            {"alpha": 100, "sigma": 8},
            distorting
            | {
                "alpha": 5,
                "sigma": 3,
                "approximate": With(True, {"sigma": 50}),
                "same_dxdy": Inert(True),
                "noise_distribution": "uniform",
            },
        ),
        "ThinPlateSpline": (
            {"scale_range": (1, 1)},
            distorting
            | {
                "scale_range": (0.05, 0.2),
                "num_control_points": 2,
                "interpolation": With(cv2.INTER_NEAREST, {"scale_range": (0.2, 0.2)}),
            },
        ),
    }


def _albumentations_filters():
    window = {"blur_limit": (9, 9)}
    gaussian = {"method": "gaussian", "alpha": (1, 1), "kernel_size": 9, "sigma": 3}
    nearest = {"downscale": cv2.INTER_NEAREST, "upscale": cv2.INTER_NEAREST}
    return dict.fromkeys(["Blur", "MedianBlur"], (window, {"blur_limit": (3, 3)} | chance)) | {
        "MotionBlur": (
            window | {"allow_shifted": False, "angle_range": (0, 0), "direction_range": (0, 0)},
            chance
            | {
                "blur_limit": (3, 3),
                "allow_shifted": With(True, {"blur_limit": (21, 21)}),
                "angle_range": (70, 90),
                "direction_range": (0.8, 1),
            },
        ),
        "Defocus": (
            {"radius": (1, 1), "alias_blur": (0.1, 0.1)},
            chance | {"radius": (4, 6), "alias_blur": (1, 2)},
        ),
        "AdvancedBlur": (
            window
            | {"sigma_x_limit": (4, 4), "sigma_y_limit": (0.2, 0.2), "rotate_limit": (0, 0)}
            | {"beta_limit": (0.99, 1.01), "noise_limit": (1, 1)},
            chance
            | {
                "blur_limit": (3, 3),
                "sigma_x_limit": (0.2, 0.4),
                "sigma_y_limit": (2, 4),
                "rotate_limit": (70, 90),
                "beta_limit": With((0.99, 50), {"sigma_x_limit": (0.9, 0.9)}),
                "noise_limit": With((0, 2), {"blur_limit": (3, 3)}),
            },
        ),
        "Sharpen": (
            {"alpha": (0.3, 0.3), "lightness": (1, 1)},
            chance
            | {
                "alpha": (0, 0.1),
                "lightness": (0, 0.4),
                "method": "gaussian",
                "kernel_size": With(3, gaussian),
                "sigma": With(0.4, gaussian),
            },
        ),
        "Emboss": (
            {"alpha": (0.6, 0.6), "strength": (0.2, 0.2)},
            chance | {"alpha": (0, 0.2), "strength": (1, 2)},
        ),
        "UnsharpMask": (
            window | {"sigma_limit": (3, 3), "alpha": (1, 1), "threshold": 0},
            chance | {"blur_limit": (3, 3), "sigma_limit": (0.3, 0.4), "alpha": (0.1, 0.3), "threshold": 25},
        ),
        "ImageCompression": (
            {"quality_range": (8, 8)},
            chance | {"compression_type": "webp", "quality_range": (85, 95)},
        ),
        "Downscale": (
            {"scale_range": (0.5, 0.5), "interpolation_pair": nearest},
            chance | {"scale_range": (0.15, 0.25), "interpolation_pair": nearest | {"downscale": cv2.INTER_AREA}},
        ),
    }


def _albumentations_pixels():
    return {
        "ToRGB": ({}, {"num_output_channels": Inert(4), "p": Inert(0.3)}),  # it leaves RGB images alone
        "RandomToneCurve": ({"scale": 0.4}, {"scale": 0.02, "per_channel": True} | chance),
        "AutoContrast": (
            {"method": "pil"},
            chance | {"cutoff": 15, "ignore": Inert(0), "method": "cdf"},
        ),
        "CLAHE": (
            {"clip_limit": (8, 8), "tile_grid_size": (2, 2)},
            chance | {"clip_limit": (1, 2), "tile_grid_size": (1, 6)},
        ),
        "ChannelDropout": ({}, {"channel_drop_range": (2, 2), "fill": 255} | chance),
        "MultiplicativeNoise": (
            {"multiplier": (0.3, 1.2)},
            chance | {"multiplier": (1.3, 1.6), "per_channel": True, "elementwise": True},
        ),
        "ISONoise": (
            {"intensity": (0.3, 0.3)},
            {"color_shift": Inert((0.9, 1)), "intensity": (0.8, 0.9), "p": With(0.3, {"intensity": (0.9, 0.9)})},
        ),
        "PixelDropout": (
            {"dropout_prob": 0.4},
            chance | {"dropout_prob": 0.1, "per_channel": True, "drop_value": 255, "mask_drop_value": 250},
        ),
        "SaltAndPepper": (
            {"amount": (0.4, 0.4), "salt_vs_pepper": (0.5, 0.5)},
            chance | {"amount": (0.05, 0.15), "salt_vs_pepper": (0.1, 0.9)},
        ),
        "GridDropout": (
            {"random_offset": False, "holes_number_xy": (1, 2)},
            chance
            | {
                "ratio": 0.8,
                "random_offset": True,
                "unit_size_range": With((6, 7), {"holes_number_xy": None}),
                "holes_number_xy": (3, 1),
                "shift_xy": (2, 9),
                "fill": 255,
                "fill_mask": 250,
            },
        ),
    }


def _torchvision():
    resizing = {"interpolation": NEAREST, "antialias": False}
    policy = {"interpolation": Inert(BILINEAR), "fill": 255}
    children = [v1.RandomInvert(1), v1.ColorJitter((0.4, 0.4))]
    others = [v1.Grayscale(3), v1.RandomInvert(1)]
    turning = {"degrees": (-80, 0), "interpolation": NEAREST, "center": [4, 5]}
    turning["fill"] = With(200, {"interpolation": NEAREST})  # other filters blend the fill in twice
    turn = {"degrees": (35, 35), "interpolation": BILINEAR}
    plain = ["ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "Identity", "RandomChannelPermutation", "RGB"]
    gated = ["RandomHorizontalFlip", "RandomVerticalFlip", "RandomGrayscale", "RandomInvert"]
    return (
        dict.fromkeys(plain, ({}, {}))
        | dict.fromkeys([*gated, "RandomAutocontrast", "RandomEqualize"], ({"p": 1}, chance))
        | {
            "ToPILImage": ({}, {"mode": "HSV"}),
            "ToDtype": ({"dtype": torch.uint8, "scale": True}, {"dtype": Inert(torch.float64), "scale": Inert(False)}),
            "ConvertImageDtype": ({"dtype": torch.float32}, {"dtype": Inert(torch.float64)}),
            "ClampBoundingBoxes": ({}, {"clamping_mode": Inert(None)}),
            "RandomApply": ({"transforms": children, "p": 1}, {"transforms": others} | chance),
            "RandomChoice": ({"transforms": children}, {"transforms": others, "p": [9, 1]}),
            "RandomOrder": ({"transforms": children}, {"transforms": others}),
            "Resize": ({"size": 7}, resizing | {"size": (12, 5), "max_size": With(12, {"size": 11})}),
            "RandomResize": ({"min_size": 7, "max_size": 8}, resizing | {"min_size": 3, "max_size": 20}),
            "RandomShortestSize": (
                {"min_size": 7},
                resizing | {"min_size": [9, 30], "max_size": With(20, {"min_size": 18})},
            ),
            "ScaleJitter": (
                {"target_size": (9, 9), "scale_range": (1, 1)},
                resizing | {"target_size": (20, 40), "scale_range": (1, 3)},
            ),
            "RandomResizedCrop": (
                {"size": (7, 9), "scale": (1, 1), "ratio": (1.25, 1.25)},
                resizing | {"size": (12, 5), "scale": (0.1, 0.2), "ratio": (0.3, 0.4)},
            ),
            "RandomCrop": (
                {"size": (36, 42), "padding": 6},
                {
                    "size": 9,
                    "padding": (1, 6, 20, 9),
                    "pad_if_needed": With(True, {"size": 50}),
                    "fill": 200,
                    "padding_mode": "edge",
                },
            ),
            "CenterCrop": ({"size": 20}, {"size": (9, 40)}),
            "Pad": ({"padding": 6}, {"padding": (1, 6, 20, 9), "fill": 200, "padding_mode": "symmetric"}),
            "RandomRotation": (turn, turning | {"expand": True}),
            "RandomAffine": (turn, turning | {"translate": (0.4, 0.1), "scale": (0.5, 0.8), "shear": (10, 30)}),
            "RandomPerspective": (
                {"distortion_scale": 0.6, "p": 1},
                chance | {"distortion_scale": 0.2, "interpolation": Inert(NEAREST), "fill": 200},
            ),
            "Normalize": (
                {"mean": [0.4], "std": [0.5]},
                {"mean": [0.1, 0.2, 0.3], "std": [0.9], "inplace": Inert(True)},
            ),
            "ColorJitter": ({}, dict.fromkeys(["brightness", "contrast", "saturation", "hue"], (0.2, 0.4))),
            "Grayscale": ({"num_output_channels": 3}, {"num_output_channels": 1}),
            "RandomPosterize": ({"bits": 2, "p": 1}, {"bits": 1} | chance),
            "RandomSolarize": ({"threshold": 128, "p": 1}, {"threshold": 60} | chance),
            "RandomAdjustSharpness": ({"sharpness_factor": 4, "p": 1}, {"sharpness_factor": 0} | chance),
            "GaussianBlur": ({"kernel_size": 9, "sigma": 4}, {"kernel_size": (1, 5), "sigma": (0.3, 0.6)}),
            "GaussianNoise": ({"sigma": 0.4}, {"mean": 0.3, "sigma": 0.05, "clip": False}),
            "RandomErasing": (
                {"p": 1, "scale": (0.3, 0.3), "ratio": (0.5, 0.5)},
                chance | {"scale": (0.02, 0.05), "ratio": (2, 2), "value": 255, "inplace": Inert(True)},
            ),
            "RandAugment": (
                {"num_ops": 3, "magnitude": 20},
                policy | {"num_ops": 0, "magnitude": 0, "num_magnitude_bins": 900},
            ),
            "AutoAugment": (
                {},
                policy
                | {"policy": v1.AutoAugmentPolicy.SVHN, "fill": With(255, {"policy": v1.AutoAugmentPolicy.SVHN})},
            ),
            "JPEG": ({"quality": 95}, {"quality": (2, 4)}),
            "RandomZoomOut": ({"side_range": (2, 2), "p": 1}, chance | {"fill": 200, "side_range": (1, 1.5)}),
            "ElasticTransform": (
                {"alpha": 30.0, "sigma": 2.0, "interpolation": NEAREST},
                {"alpha": 2.0, "sigma": 0.7, "interpolation": Inert(BILINEAR), "fill": 255},
            ),
            "RandomPhotometricDistort": (
                {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0), "p": 1},
                dict.fromkeys(["brightness", "contrast", "saturation"], (0.2, 0.4))
                | {"hue": Inert((0.2, 0.4)), "p": With(0.3, {"brightness": (0.2, 0.4)})},
            ),
            "TrivialAugmentWide": ({}, policy | {"num_magnitude_bins": Inert(9)}),
            "AugMix": (
                {"severity": 10, "mixture_width": 1, "chain_depth": 3, "alpha": 0.05},
                {
                    "severity": Inert(1),
                    "mixture_width": Inert(2),
                    "chain_depth": Inert(2),
                    "alpha": Inert(50.0),
                    "all_ops": Inert(False),
                    "interpolation": Inert(NEAREST),
                    "fill": Inert(255),
                },
            ),
        }
    )


ALBUMENTATIONS = (
    _albumentations()
    | _albumentations_crops()
    | _albumentations_distortions()
    | _albumentations_filters()
    | _albumentations_pixels()
)
TORCHVISION = _torchvision()
