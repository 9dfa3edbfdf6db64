"""Warps as Albumentations draws them. They join a pipeline's one resampling, and carry all targets."""

import math

import numpy as np

from augtta.ops.draw import Draw, Range, as_range
from augtta.ops.effect_op import WarpOp
from augtta.ops.effects import Move, Numbers, Rendering
from augtta.ops.geometry import Fill
from augtta.plan import stages, steps
from augtta.primitives import speckles

_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def ramps(
    edge: int, sizes: np.ndarray, starts: np.ndarray, lengths: np.ndarray, rises: np.ndarray
) -> tuple[np.ndarray, Numbers]:
    """A stage that stretches each axis piece by piece, and its block. The arrays are (B,N,2), for x and for y."""
    inverse = np.where(lengths > 0, 1 / np.maximum(lengths, 1e-6), 0)
    table = np.stack([starts + 0.5, inverse, rises], 3).reshape(len(sizes), -1)
    return stages.stage(stages.RAMPS, edge, sizes, 0, 0, rises.shape[1]), Numbers(table)


def spline(
    edge: int, sizes: np.ndarray, units: np.ndarray, plane: np.ndarray, centres: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, Numbers]:
    """A thin-plate spline's stage and block, from (B,2) units of x and y, a (B,3,2) plane, and (B,N,2) points."""
    points = np.concatenate([0 * weights + centres, weights], 2)
    table = np.hstack([plane.reshape(len(sizes), -1), points.reshape(len(sizes), -1)])
    return stages.stage(stages.SPLINE, edge, sizes, 0, 0, weights.shape[1], *units.T), Numbers(table)


def bending(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (...,N,2) points, (...,N,N) squared distances and the spline's kernel of them."""
    squares = ((points[..., :, None, :] - points[..., None, :, :]) ** 2).sum(-1)
    return squares, squares * np.log(squares + 1e-6)


class GridDistortion(WarpOp):
    """Stretch each of ``steps`` columns and rows by 1 + a draw from ``limit``. ``normalized`` ones fill the image."""

    def __init__(
        self,
        steps: int = 5,
        limit: Range = 0.3,
        normalized: bool = True,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        if not isinstance(steps, int) or steps < 1:
            raise ValueError(f"steps must be a whole number from 1 up, got {steps!r}.")
        self.steps = steps
        self.limit = as_range("limit", limit)
        self.normalized = normalized

    def effects(self, draw: Draw) -> list[Move]:
        sides = draw.sizes[:, None, ::-1]
        cell = np.maximum(sides // self.steps, 1)
        starts = cell * np.arange(self.steps + 1)[:, None]
        widths = (sides - starts).clip(0, cell)  # one more takes the pixels that are left over
        rises = cell * (1 + draw.uniform(self.limit, self.steps + 1, 2))
        if self.normalized:
            rises = rises * widths
            rises = rises * sides / np.maximum(rises.sum(1, keepdims=True), 1e-9)
        stage, block = ramps(self.edge, draw.sizes, starts, widths - 1, rises)
        return [self.move(draw, stage, None, block)]


class Elastic(WarpOp):
    """Shift each pixel by ``alpha`` times blurred noise (Simard et al. 2003), which is drawn on a coarser grid.

    Args:
        sigma: the blur's, in pixels.
        kernel_size: the blur's window. 0 reaches 4 sigma to each side.
        noise: ``uniform`` within ±1, or ``gaussian`` and scaled so that its largest value is about 1.
        same_shifts: whether x and y shift alike.
        repeat_border: whether the blur repeats the noise's outer values, which makes the shifts there larger.
    """

    def __init__(
        self,
        alpha: float = 25.0,
        sigma: float = 5.0,
        kernel_size: int = 0,
        noise: str = "uniform",
        same_shifts: bool = False,
        repeat_border: bool = False,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        if noise not in ("uniform", "gaussian") or min(sigma, kernel_size) < 0:
            raise ValueError("Elastic's noise is uniform or gaussian, and its sigma and kernel_size are not negative.")
        self.alpha = alpha
        self.sigma = sigma
        self.kernel_size = kernel_size
        self.noise = noise
        self.same_shifts = same_shifts
        self.repeat_border = repeat_border

    def effects(self, draw: Draw) -> list[Move]:
        count = draw.count
        spacing = 1 if self.kernel_size else max(self.sigma // 3, 1)
        cells = np.ceil(draw.sizes / spacing).astype(np.int64)
        density = (cells / draw.sizes)[:, ::-1]
        margin = int(self.repeat_border and spacing > 1)  # its cells stand for all that lies outside
        block = np.where(draw.on[:, None], cells + 2 * margin, 1)
        spread = np.sqrt(density.prod(1))
        if self.noise == "gaussian":
            spread = spread / _largest_normal(draw.sizes.prod(1) * (2 - self.same_shifts))
        terms = 0, spread, *draw.seeds(), self.noise == "uniform", self.same_shifts
        rows = [steps.step(steps.NOISE, count, *terms, clamp=False)]
        if margin:
            border = *(block[:, ::-1] - 1).T, *(1 / np.sqrt(density)).T
            rows.append(steps.step(speckles.scale_border.number, count, *border, clamp=False))
        edge = stages.BORDER if self.repeat_border else stages.REFLECT
        for kind, sigma in zip((steps.BLUR_X, steps.BLUR_Y), (self.sigma * density).clip(1e-3).T, strict=True):
            rows.append(
                steps.step(kind, count, sigma, self.kernel_size or 2 * np.ceil(4 * sigma) + 1, edge, clamp=False)
            )
        density_x, density_y = density.T
        stage = stages.displace(self.edge, draw.sizes, block, self.alpha, self.alpha, density_x, density_y, margin)
        return [self.move(draw, stage, None, Rendering(block, 2, np.stack(rows)))]


def _largest_normal(count: np.ndarray) -> np.ndarray:
    """The expected largest size of so many standard normal numbers, by Gumbel's limit."""
    logarithm = np.log(2 * np.maximum(count, 2))
    root = np.sqrt(2 * logarithm)
    return root - (np.log(logarithm) + math.log(4 * math.pi) - 2 * np.euler_gamma) / (2 * root)


class OpticalDistortion(WarpOp):
    """Radial distortion by one coefficient ``k``. `LensDistortion` has a real lens's full model.

    In ``mode`` ``camera``, k is that of r² and of r⁴, with r in shares of the width and the height. In ``fisheye``,
    it is that of r² alone, with r in shares of half the diagonal.
    """

    def __init__(
        self,
        k: Range = 0.05,
        mode: str = "camera",
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        if mode not in ("camera", "fisheye"):
            raise ValueError(f"mode must be camera or fisheye, got {mode!r}.")
        self.k = as_range("k", k)
        self.mode = mode

    def effects(self, draw: Draw) -> list[Move]:
        k = draw.uniform(self.k)
        sides = draw.sizes.T[::-1]
        if self.mode == "fisheye":
            radius = np.sqrt((sides**2).sum(0)) / 2
            return [
                self.move(draw, stages.stage(stages.LENS, self.edge, draw.sizes, *(sides / 2 + 0.5), radius, radius, k))
            ]
        shift = stages.aligned(self.edge, draw.sizes, 1, 0.5, 1, 0.5)  # OpenCV's two cameras are half a pixel apart
        lens = stages.stage(stages.LENS, stages.INSIDE, draw.sizes, *sides / 2, *sides, k, k)
        return [self.move(draw, shift), self.move(draw, lens)]


class Perspective(WarpOp):
    """Stretch a quadrilateral over the image. Its corners lie inwards of the image's, by normal shares of the sides.

    Args:
        scale: the range of those shares' deviation.
        keep_size: whether the result is scaled to the input's size. If not, it has the quadrilateral's.
        fit_output: whether the whole image stays in view.
    """

    def __init__(
        self,
        scale: Range = (0.05, 0.1),
        keep_size: bool = True,
        fit_output: bool = False,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        self.scale = as_range("scale", scale, symmetric=False)
        self.keep_size = keep_size
        self.fit_output = fit_output

    def effects(self, draw: Draw) -> list[Move]:
        sides = draw.sizes[:, None, ::-1]
        inwards = np.abs(draw.normal(4, 2) * draw.uniform(self.scale, 1, 1)) % 0.32
        corners = (_SQUARE + inwards * (1 - 2 * _SQUARE)) * sides
        matrices = _scaled(stages.adjugates(stages.from_unit_square(corners)), sides[:, 0])
        if self.fit_output:
            ends = np.concatenate([_SQUARE * sides, 0 * corners[..., :1] + 1], 2) @ matrices.transpose(0, 2, 1)
            ends = ends[..., :2] / ends[..., 2:]
            ends = np.rint(ends - ends.min(1, keepdims=True))
            matrices = stages.from_unit_square(ends) / np.hstack([sides[:, 0], 0 * sides[:, 0, :1] + 1])[:, None]
            extent = ends.max(1)
        else:
            lengths = np.sqrt(((corners - corners[:, [1, 2, 3, 0]]) ** 2).sum(2))
            extent = np.floor(np.maximum(lengths[:, :2], lengths[:, 2:]))
        extent = extent.clip(2).astype(np.int64)
        if self.keep_size:
            matrices = _scaled(matrices, sides[:, 0] / extent)
        stage = stages.from_index_matrices(self.edge, draw.sizes, matrices)
        return [self.move(draw, stage, None if self.keep_size else extent[:, ::-1])]


def _scaled(matrices: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(B,3,3) matrices, followed by (B,2) factors of x and y."""
    return matrices * np.hstack([factors, 0 * factors[:, :1] + 1])[..., None]


class SafeRotate(WarpOp):
    """Turn anticlockwise by ``degrees``, and shrink each axis so that the whole image stays in view.

    ``offset`` then shifts it right and down, in pixels. Albumentations' is 0.5.
    """

    def __init__(
        self,
        degrees: Range = 90.0,
        offset: float = 0.0,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        self.degrees = as_range("degrees", degrees)
        self.offset = offset

    def effects(self, draw: Draw) -> list[Move]:
        cos, sin = stages.cos_sin(draw.uniform(self.degrees))
        height, width = draw.sizes.T
        wide = width / np.floor(height * np.abs(sin) + width * np.abs(cos)).clip(1)
        tall = height / np.floor(height * np.abs(cos) + width * np.abs(sin)).clip(1)
        matrix = wide * cos, wide * sin, -tall * sin, tall * cos
        stage = stages.about_centre(self.edge, draw.sizes, *matrix, self.offset, self.offset)
        return [self.move(draw, stage)]


class ThinPlateSpline(WarpOp):
    """Bend the image smoothly, by moving a grid of ``points`` × ``points`` by normal shares of the sides.

    Args:
        scale: the range of those shares' deviation.
        exact: whether the spline passes through the points. Albumentations' is fitted with another kernel.
    """

    def __init__(
        self,
        scale: Range = (0.02, 0.04),
        points: int = 4,
        exact: bool = True,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        if not isinstance(points, int) or not 2 <= points <= 8:
            raise ValueError(f"points must be a whole number from 2 to 8, got {points!r}.")
        self.scale = as_range("scale", scale, symmetric=False)
        self.points = points
        self.exact = exact

    def effects(self, draw: Draw) -> list[Move]:
        centres = np.indices((self.points, self.points)).reshape(2, -1).T / (self.points - 1)
        if self.points == 2:  # four corners alone would hardly bend
            centres = np.vstack([centres, [0.5, 0.5]])
        count = len(centres)
        squares, kernel = bending(centres)
        plane = np.hstack([np.ones((count, 1)), centres])
        system = np.block([[kernel if self.exact else kernel * squares, plane], [plane.T, np.zeros((3, 3))]])
        shifts = draw.normal(count, 2) * draw.uniform(self.scale, 1, 1)
        solved = np.linalg.inv(system)[None, :, :count] @ shifts
        stage, block = spline(self.edge, draw.sizes, draw.sizes[:, ::-1], solved[:, count:], centres, solved[:, :count])
        return [self.move(draw, stage, None, block)]
