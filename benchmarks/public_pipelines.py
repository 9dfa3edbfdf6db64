"""Twenty training pipelines with the ops and settings of public projects, which nothing in augtta was tuned to.

Each is written anew for Albumentations 2.0.8 and torchvision 0.29, and names the project that it follows. A name's
prefix is its task: cls has images alone, and seg masks too. Where a project has an op of its own that calls Pillow,
this file has one too, since that is what `convert` meets. Its other own ops give way to the library's nearest.
"""

import random
from collections.abc import Callable
from typing import Any

import albumentations as A
import cv2
import kornia.augmentation as K
import torch
from PIL import Image, ImageFilter, ImageOps
from timm.data import create_transform
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
BICUBIC = v1.InterpolationMode.BICUBIC
_SHRINKING = (cv2.INTER_AREA, cv2.INTER_AREA, cv2.INTER_LINEAR)


def _pillow_blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def _half_the_time_blurred(image: Image.Image) -> Image.Image:
    return _pillow_blur(image) if random.random() < 0.5 else image


def _jitter_and_grey(*limits: float) -> list[Any]:
    return [v1.RandomApply([v1.ColorJitter(*limits)], 0.8), v1.RandomGrayscale(0.2)]


def _as_normalised_tensor() -> list[Any]:
    return [v1.ToTensor(), v1.Normalize(MEAN, STD)]


def _old_noise(p: float = 0.5) -> A.GaussNoise:
    """Albumentations 1's default, a variance of 10 to 50 levels."""
    return A.GaussNoise((10**0.5 / 255, 50**0.5 / 255), p=p)


def _brightness() -> A.RandomBrightnessContrast:
    return A.RandomBrightnessContrast(0.2, 0)


def _contrast() -> A.RandomBrightnessContrast:
    return A.RandomBrightnessContrast(0, 0.2)


def _any_flip() -> A.OneOf:
    both = A.Sequential([A.HorizontalFlip(p=1), A.VerticalFlip(p=1)], p=1)
    return A.OneOf([A.HorizontalFlip(p=1), A.VerticalFlip(p=1), both])


PIPELINES: dict[str, Callable[[], Any]] = {
    # facebookresearch/moco-v3, the second view
    "cls_moco": lambda: v1.Compose(
        [
            v1.RandomResizedCrop(224, (0.2, 1)),
            *_jitter_and_grey(0.4, 0.4, 0.2, 0.1),
            v1.RandomApply([_pillow_blur], 0.1),
            v1.RandomApply([ImageOps.solarize], 0.2),
            v1.RandomHorizontalFlip(),
            *_as_normalised_tensor(),
        ]
    ),
    # facebookresearch/dino, a local crop
    "cls_dino": lambda: v1.Compose(
        [
            v1.RandomResizedCrop(96, (0.05, 0.4), interpolation=BICUBIC),
            v1.RandomHorizontalFlip(),
            *_jitter_and_grey(0.4, 0.4, 0.2, 0.1),
            _half_the_time_blurred,
            *_as_normalised_tensor(),
        ]
    ),
    # facebookresearch/deit, 3-Augment after a simple random crop
    "cls_deit": lambda: v1.Compose(
        [
            v1.Resize(224, BICUBIC),
            v1.RandomCrop(224, 4, padding_mode="reflect"),
            v1.RandomHorizontalFlip(),
            v1.RandomChoice([v1.Grayscale(3), ImageOps.solarize, _pillow_blur]),
            v1.ColorJitter(0.3, 0.3, 0.3),
            *_as_normalised_tensor(),
        ]
    ),
    # sthalles/SimCLR, on STL-10
    "cls_simclr": lambda: v1.Compose(
        [
            v1.RandomResizedCrop(96),
            v1.RandomHorizontalFlip(),
            *_jitter_and_grey(0.8, 0.8, 0.8, 0.2),
            v1.GaussianBlur(9),
            v1.ToTensor(),
        ]
    ),
    # snirlugassy/face_mask_detection
    "cls_faces": lambda: v1.Compose(
        [
            v1.Resize((256, 256)),
            v1.RandomCrop(224),
            v1.ToTensor(),
            v1.RandomHorizontalFlip(),
            v1.RandomVerticalFlip(),
            v1.RandomGrayscale(),
            v1.ColorJitter(brightness=0.5, contrast=0.5, hue=0.5),
        ]
    ),
    # facebookresearch/mae, fine-tuning
    "cls_mae": lambda: create_transform(
        224,
        is_training=True,
        color_jitter=None,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    ),
    # huggingface/pytorch-image-models, recipe A3 of "ResNet strikes back"
    "cls_resnet_a3": lambda: create_transform(
        160, is_training=True, auto_augment="rand-m6-mstd0.5-inc1", interpolation="random"
    ),
    # selimsef/dfdc_deepfake_challenge, the winner of that competition
    "cls_deepfakes": lambda: A.Compose(
        [
            A.ImageCompression(quality_range=(60, 100)),
            _old_noise(0.1),
            A.GaussianBlur(blur_limit=3, p=0.05),
            A.HorizontalFlip(),
            A.OneOf([A.LongestMaxSize(300, interpolation=mode) for mode in _SHRINKING], p=1),
            A.PadIfNeeded(300, 300),
            A.OneOf([A.RandomBrightnessContrast(), A.FancyPCA(), A.HueSaturationValue()], p=0.7),
            A.ToGray(p=0.2),
            A.ShiftScaleRotate(0.1, 0.2, 10),
        ]
    ),
    # cozyroom12/ms_ai_project
    "cls_holes": lambda: A.Compose(
        [
            A.Resize(512, 512),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.RandomRotate90(p=0.5),
            A.Blur(p=0.3),
            A.CLAHE(p=0.3),
            A.ColorJitter(p=0.3),
            A.CoarseDropout((12, 12), (20, 20), (20, 20), p=0.3),
            A.Normalize((0.3199, 0.2240, 0.1609), (0.3020, 0.2183, 0.1741)),
            A.ToTensorV2(),
        ]
    ),
    # microsoft/torchgeo, RESISC45
    "cls_land_use": lambda: K.AugmentationSequential(
        K.RandomRotation(90, p=0.5),
        K.RandomHorizontalFlip(),
        K.RandomVerticalFlip(),
        K.RandomSharpness(p=0.5),
        K.RandomErasing(p=0.1),
        K.ColorJitter(0.1, 0.1, 0.1, 0.1, p=0.5),
    ),
    # microsoft/torchgeo, Inria's buildings
    "seg_buildings": lambda: K.AugmentationSequential(
        K.RandomCrop((512, 512)), K.RandomHorizontalFlip(), K.RandomVerticalFlip(), data_keys=None
    ),
    # pytorch/vision, the reference for segmentation; its own padding op is pad_if_needed here
    "seg_reference": lambda: v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResize(260, 1040),
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(480, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
            v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True),
            v2.Normalize(MEAN, STD),
            v2.ToPureTensor(),
        ]
    ),
    # marcelbieniek/flooded-areas-ai-pytorch
    "seg_floods": lambda: v2.Compose(
        [v2.RandomResizedCrop((320, 320)), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    ),
    # sneddy/pneumothorax-segmentation, the winner of that competition
    "seg_lungs": lambda: A.Compose(
        [
            A.HorizontalFlip(),
            A.OneOf([_contrast(), A.RandomGamma(), _brightness()], p=0.3),
            A.OneOf([A.ElasticTransform(120, 6), A.GridDistortion(), A.OpticalDistortion(2)], p=0.3),
            A.ShiftScaleRotate(border_mode=cv2.BORDER_REFLECT_101),
            A.Resize(512, 512),
        ]
    ),
    # 4uiiurz1/pytorch-nested-unet
    "seg_nuclei": lambda: A.Compose(
        [
            A.RandomRotate90(p=0.5),
            _any_flip(),
            A.OneOf([A.HueSaturationValue(), _brightness(), _contrast()], p=1),
            A.Resize(96, 96),
            A.Normalize(),
        ]
    ),
    # ternaus/robot-surgery-segmentation
    "seg_surgery": lambda: A.Compose([A.VerticalFlip(), A.HorizontalFlip(), A.Normalize()]),
    # jakobamb/UltraDINO, on grey ultrasound images
    "seg_ultrasound": lambda: A.Compose(
        [
            A.Affine((0.8, 1.2), (0.2, 0.2), rotate=(-30, 30), shear=(-15, 15), keep_ratio=True),
            A.HorizontalFlip(),
            A.RandomBrightnessContrast(0.3, 0.3),
            A.RandomGamma(),
            _old_noise(),
            A.GridDistortion(),
            A.ToRGB(),
            A.Normalize(),
            A.Resize(518, 518),
        ]
    ),
    # bigyanghimire/flame_semantic
    "seg_flames": lambda: A.Compose(
        [
            A.Resize(256, 256, cv2.INTER_NEAREST),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.GridDistortion(p=0.2),
            A.RandomBrightnessContrast((0, 0.5), (0, 0.5)),
            _old_noise(),
        ]
    ),
    # WangLibo1995/GeoSeg, on UAVid; its crop, which looks at the classes, is a plain one here
    "seg_drones": lambda: A.Compose(
        [
            A.RandomCrop(768, 768),
            A.HorizontalFlip(),
            A.VerticalFlip(),
            A.RandomBrightnessContrast(0.25, 0.25, p=0.25),
            A.Normalize(),
        ]
    ),
    # samir-dadah/Lane-detection-in-self-driving-cars-using-MobileNetV3, after segmentation_models.pytorch's example
    "seg_lanes": lambda: A.Compose(
        [
            A.GaussNoise((0.01, 0.05), per_channel=False, p=0.2),
            A.OneOf([A.CLAHE(), _brightness(), A.RandomGamma()], p=0.6),
            A.OneOf([A.Sharpen(), A.Blur(3), A.MotionBlur(3)], p=0.6),
            A.OneOf([_contrast(), A.HueSaturationValue()], p=0.6),
        ]
    ),
}
CHANNELS = {"seg_ultrasound": 1}
"""The others get 3."""
LARGE = {"seg_buildings", "seg_lungs", "seg_drones"}
"""These get images of 1024×1024, and the others 480×640."""
