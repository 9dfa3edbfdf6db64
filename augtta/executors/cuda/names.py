"""The plan's constants as Triton wants its globals."""

import triton.language as tl

from augtta.plan import geometry, run, stages, steps
from augtta.primitives import colour, shapes

_c = tl.constexpr

KIND, EDGE, LEFT, RIGHT, SCALE, TERMS, STAGE_COLUMNS = map(
    _c, (stages.KIND, stages.EDGE, stages.LEFT, stages.RIGHT, stages.SCALE_X, stages.TERMS, stages.COLUMNS)
)
NEAREST, LINEAR, SHARP_CUBIC, TIE = map(_c, (geometry.NEAREST, geometry.LINEAR, geometry.SHARP_CUBIC, geometry.TIE))
CUBIC, OWN_FILTER, FILTER, REFLECT = map(_c, (geometry.CUBIC, geometry.OWN_FILTER, stages.FILTER, stages.REFLECT))
STEP_KIND, CLAMP, STEP_TERMS, STEP_COLUMNS = map(_c, (steps.KIND, steps.CLAMP, steps.TERMS, steps.COLUMNS))
PER_NEED, RANGE, EQUALIZING_TABLE = map(_c, (colour.PER_NEED, colour.RANGE, colour.EQUALIZING_TABLE))
MOMENTS, TILE_TABLES, COMPRESSION = map(_c, (colour.MOMENTS, colour.TILE_TABLES, colour.COMPRESSION))
EXPLICIT = _c(shapes.explicit.number)
GREY_R, GREY_G, GREY_B = map(_c, colour.GREY)
TONE_FILL, GAIN, BIAS = map(_c, (run.FILL, run.GAIN, run.BIAS))
