"""Lowerings for rotations, shears, perspective, lenses and elastic fields."""

from typing import Any

import kornia.augmentation as K
import numpy as np
from numpy.typing import ArrayLike

from augtta import ops
from augtta.ops.draw import Draw
from augtta.ops.geometry import EDGES
from augtta.ops.warps import bending, ramps, spline
from augtta.pipeline.lowering.effects import Lowered, Move, Rendering
from augtta.pipeline.lowering.reading import bounds, filter_of, generator, numbers, uniform
from augtta.pipeline.lowering.registry import lowering
from augtta.plan import geometry, stages, steps


def _edge(op: Any) -> int:
    mode = op.flags.get("padding_mode", "zeros")
    bounce = stages.REFLECT if op.flags["align_corners"] else stages.MIRROR
    return {"border": stages.BORDER, "reflection": bounce}.get(getattr(mode, "name", mode).lower(), stages.FILL)


def _affine(op: Any, draw: Draw, *terms: ArrayLike) -> Move:
    fill = op.flags.get("fill_value")
    used = fill is not None and op.flags["padding_mode"].name == "FILL"
    return Move(
        stages.about_centre(_edge(op), draw.sizes, *terms), None, filter_of(op, draw), numbers(fill) if used else (0.0,)
    )


def _shear(x: np.ndarray, y: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    lean_x, lean_y = np.tan(np.radians(x)), np.tan(np.radians(y))
    return 1, -lean_x, -lean_y, 1 + lean_x * lean_y


@lowering(K.RandomRotation)
def _rotation(op: K.RandomRotation, draw: Draw) -> Lowered:
    degrees = uniform(op, "degrees", draw)
    cos, sin = stages.cos_sin(degrees)
    return Lowered(_affine(op, draw, cos, sin, -sin, cos), degrees=degrees)


@lowering(K.RandomTranslate)
def _translate(op: K.RandomTranslate, draw: Draw) -> Lowered:
    x, y = uniform(op, "translate_x", draw) * draw.sizes[:, 1], uniform(op, "translate_y", draw) * draw.sizes[:, 0]
    return Lowered(_affine(op, draw, 1, 0, 0, 1, x, y), translate_x=x, translate_y=y)


@lowering(K.RandomShear)
def _sheared(op: K.RandomShear, draw: Draw) -> Lowered:
    x, y = uniform(op, "shear_x", draw), uniform(op, "shear_y", draw)
    return Lowered(_affine(op, draw, *_shear(x, y)), shear_x=x, shear_y=y)


@lowering(K.RandomAffine)
def _random_affine(op: K.RandomAffine, draw: Draw) -> Lowered:
    angle, wide = uniform(op, "degree", draw), uniform(op, "scale_2", draw, absent=1.0)
    tall = uniform(op, "scale_4", draw) if bounds(op, "scale_4") else wide
    x, y = uniform(op, "translate_x", draw) * draw.sizes[:, 1], uniform(op, "translate_y", draw) * draw.sizes[:, 0]
    shear_x, shear_y = uniform(op, "shear_x", draw), uniform(op, "shear_y", draw)
    (cos, sin), (a, b, c, d) = stages.cos_sin(angle), _shear(shear_x, shear_y)
    a, b, c, d = wide * a, wide * b, tall * c, tall * d  # shear, then scale, then turn clockwise
    return Lowered(
        _affine(op, draw, cos * a - sin * c, cos * b - sin * d, sin * a + cos * c, sin * b + cos * d, x, y),
        angle=angle,
        scale=np.stack([wide, tall], 1),
        translations=np.stack([x, y], 1),
        shear_x=shear_x,
        shear_y=shear_y,
    )


@lowering(K.RandomPerspective)
def _perspective(op: K.RandomPerspective, draw: Draw) -> Lowered:
    ranges, sides = generator(op), draw.sizes[:, None, ::-1]
    square, last = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), np.maximum(sides - 1, 1)
    units = draw.unit(4, 2)
    inwards = units * (1 - 2 * square) if ranges.sampling_method == "basic" else 2 * units - 1
    ends = square * last + inwards * (sides * (sides > 1) * numbers(ranges.distortion_scale)[0] / 2)
    matrices = stages.from_unit_square(ends) / np.hstack([last[:, 0], 0 * last[:, 0, :1] + 1])[:, None]
    move = Move(stages.from_index_matrices(stages.FILL, draw.sizes, matrices), None, filter_of(op, draw))
    return Lowered(move, end_points=ends)


@lowering(K.RandomFisheye)
def _fisheye(op: K.RandomFisheye, draw: Draw) -> Lowered:
    params = {name: uniform(op, name, draw) for name in ("center_x", "center_y", "gamma")}
    halves = draw.sizes.T[::-1] / 2
    stage = stages.stage(
        stages.BULGE, stages.FILL, draw.sizes, *halves, *np.maximum(halves - 0.5, 0.5), *params.values()
    )
    return Lowered(Move(stage, None, geometry.LINEAR), **params)


@lowering(ops.LensDistortion)
def _lens(op: ops.LensDistortion, draw: Draw) -> Lowered:
    params, edge = op.sample(draw), EDGES[op.flags["padding_mode"]]
    stage = stages.stage(
        stages.LENS, edge, draw.sizes, *draw.sizes.T[::-1] / 2, *params["focal"].T, *params["coefficients"].T
    )
    return Lowered(Move(stage, None, filter_of(op, draw), numbers(op.flags["fill"])), **params)


@lowering(K.RandomElasticTransform)
def _elastic(op: K.RandomElasticTransform, draw: Draw) -> Lowered:
    (taps_y, taps_x), (sigma_y, sigma_x) = op.flags["kernel_size"], numbers(op.flags["sigma"])
    noise = steps.step(steps.NOISE, draw.count, 0, 1, *draw.seeds(), 1, clamp=False)
    across = steps.step(steps.BLUR_X, draw.count, sigma_x, taps_x, stages.FILL, clamp=False)
    down = steps.step(steps.BLUR_Y, draw.count, sigma_y, taps_y, stages.FILL, clamp=False)
    extents = np.where(draw.on[:, None], draw.sizes, 1)  # no field for the samples that skip the op
    reach = (draw.sizes[:, ::-1] - bool(op.flags["align_corners"])) / 2 * numbers(op.flags["alpha"])
    field = Rendering(extents, 2, np.stack([noise, across, down]))
    move = Move(stages.displace(_edge(op), draw.sizes, extents, *reach.T), None, filter_of(op, draw), field=field)
    return Lowered(move, noise=Rendering(extents, 2, noise[None]))


@lowering(K.RandomGridDistortion)
def _grid(op: K.RandomGridDistortion, draw: Draw) -> Lowered:
    count = op.flags["num_steps"]
    factors = 1 + draw.uniform(op.flags["distort_limit"], count, 2)
    cell = (draw.sizes[:, None, ::-1] - 1) / count
    rises = cell * factors
    if op.flags["normalized"]:
        rises = rises * count / np.maximum(factors.sum(1, keepdims=True), 1e-9)
    starts = cell * np.arange(count)[:, None]
    stage, block = ramps(_edge(op), draw.sizes, starts, 0 * starts + cell, rises)
    return Lowered(
        Move(stage, None, filter_of(op, draw), field=block), steps_x=factors[..., 0], steps_y=factors[..., 1]
    )


@lowering(K.RandomThinPlateSpline)
def _spline(op: K.RandomThinPlateSpline, draw: Draw) -> Lowered:
    sources = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1], [0, 0]])
    ends = sources + draw.uniform((-1, 1), 5, 2) * (0 if op.dist is None else float(op.dist.high))
    inset = float(not op.flags["align_corners"])
    units = np.maximum(draw.sizes[:, ::-1] - 1 + inset, 1)
    centres = (ends + 1 - inset / units[:, None]) / 2
    shifts = (sources - ends) / 2

    # Two weights are free, and the first three follow, since no weight may tilt or shift the plane.
    kernel = bending(centres)[1]
    planes = np.concatenate([0 * centres[..., :1] + 1, centres], 2)
    adjugate = stages.adjugates(planes[:, :3])
    inverse = adjugate / (adjugate @ planes[:, :3])[:, :1, :1]
    free = np.concatenate([-(planes[:, 3:] @ inverse), 0 * centres[:, :2] + np.eye(2)], 2)
    (a, b), (c, d) = (free @ kernel @ free.transpose(0, 2, 1)).transpose(1, 2, 0)
    solving = np.stack([d, -b, -c, a], 1).reshape(-1, 2, 2) / (a * d - b * c)[:, None, None]
    weights = free.transpose(0, 2, 1) @ solving @ free @ shifts
    plane = inverse @ (shifts - kernel @ weights)[:, :3]
    stage, block = spline(_edge(op), draw.sizes, units, plane, centres, weights)
    return Lowered(Move(stage, None, geometry.LINEAR, field=block), dst=ends)
