"""The plan's constants as Triton wants its globals."""

import triton.language as tl

from augtta.plan import geometry, run, stages, steps

_c = tl.constexpr

KIND, EDGE, LEFT, RIGHT, SCALE, TERMS = map(
    _c, (stages.KIND, stages.EDGE, stages.LEFT, stages.RIGHT, stages.SCALE_X, stages.TERMS)
)
MATRIX, LENS, BULGE, FIELD, SPLIT = map(_c, (stages.MATRIX, stages.LENS, stages.BULGE, stages.FIELD, stages.SPLIT))
INSIDE, FILL, REFLECT, MIRROR, WRAP = map(_c, (stages.INSIDE, stages.FILL, stages.REFLECT, stages.MIRROR, stages.WRAP))
NEAREST, LINEAR, CUBIC, SHARP_CUBIC = map(_c, (geometry.NEAREST, geometry.LINEAR, geometry.CUBIC, geometry.SHARP_CUBIC))
TIE = _c(geometry.TIE)

STEP_KIND, CLAMP, STEP_TERMS = map(_c, (steps.KIND, steps.CLAMP, steps.TERMS))
MIX, HUE, CHROMA, GAMMA, SOLARIZE = map(_c, (steps.MATRIX, steps.HUE, steps.CHROMA, steps.GAMMA, steps.SOLARIZE))
POSTERIZE, NOISE, ERASE, CONTRAST = map(_c, (steps.POSTERIZE, steps.NOISE, steps.ERASE, steps.CONTRAST))
STRETCH, EQUALIZE, SHARPEN = map(_c, (steps.STRETCH, steps.EQUALIZE, steps.SHARPEN))
BLUR_X, BLUR_Y = map(_c, (steps.BLUR_X, steps.BLUR_Y))
FLAT_RANGE = _c(steps.FLAT_RANGE)
GREY_R, GREY_G, GREY_B = map(_c, steps.GREY)
HASH_A, HASH_B = map(_c, steps.HASH)
LEVEL_SLACK, STRETCH_SLACK, GREY_SLACK = map(_c, (steps.LEVEL_SLACK, steps.STRETCH_SLACK, steps.GREY_SLACK))

TONE_FILL, GAIN, BIAS = map(_c, (run.FILL, run.GAIN, run.BIAS))
