"""The stages of a coordinate map.

Pixel (0, 0) covers [0, 1)². A stage leads *backwards*: it takes a point of its output to a point of its input,
then applies its edge mode at its frame, a rectangle of that input. Each sample's stage is one row of `COLUMNS`
numbers, and the functions here make one row for each sample. Sizes are (B,2) heights and widths.
"""

import numpy as np
from numpy.typing import ArrayLike

from augtta.plan import symbolic
from augtta.primitives import edges, maps
from augtta.primitives.maps import SPLIT

KIND, EDGE, LEFT, TOP, RIGHT, BOTTOM, SCALE_X, SCALE_Y, FILTER, TERMS = range(10)
COLUMNS = TERMS + 9
# SCALE_X and SCALE_Y say how many of the frame's pixels one final pixel spans, and are at least 1.
# FILTER is read only where each sample has its own. It is then the highest that any of the sample's stages asks for.

# Kinds. Their terms are the parameters of their functions.
SKIP = 0
MATRIX = maps.matrix.number
LENS = maps.lens.number
BULGE = maps.bulge.number
FIELD = maps.displace.number  # this and the following read a block of the field
RAMPS = maps.ramps.number
SPLINE = maps.spline.number

# Edge modes
INSIDE = 0  # never leaves the frame; in an op's stage, also moves whole pixels only
RESIZE = 1  # an op's stage that scales its frame onto its output; composing replaces it
BORDER = edges.border.number
FILL = edges.fill.number
REFLECT = edges.reflect.number
MIRROR = edges.mirror.number
WRAP = edges.wrap.number


def stage(kind: ArrayLike, edge: ArrayLike, sizes: np.ndarray, *terms: ArrayLike) -> np.ndarray:
    """Rows whose frame is the whole input. A term is a number or one number a sample."""
    rows = symbolic.zeros((len(sizes), COLUMNS), np.float64, kind, edge, sizes, *terms)
    rows[:, KIND] = kind
    rows[:, EDGE] = edge
    rows[:, RIGHT] = sizes[:, 1]
    rows[:, BOTTOM] = sizes[:, 0]
    for column, term in enumerate(terms, TERMS):
        rows[:, column] = term
    return rows


def aligned(
    edge: ArrayLike, sizes: np.ndarray, step_x: ArrayLike, x: ArrayLike, step_y: ArrayLike, y: ArrayLike
) -> np.ndarray:
    """Output point (u, v) reads the input at (x + u·step_x, y + v·step_y)."""
    return stage(MATRIX, edge, sizes, step_x, 0, x, 0, step_y, y, 0, 0, 1)


def crop(sizes: np.ndarray, left: ArrayLike, top: ArrayLike, edge: ArrayLike = INSIDE) -> np.ndarray:
    """The output starts at a whole pixel of the input. Give an edge mode if it may reach outside."""
    return aligned(edge, sizes, 1, left, 1, top)


def resize(
    sizes: np.ndarray, to: np.ndarray, corner: np.ndarray | None = None, align_corners: bool = False
) -> np.ndarray:
    """Scale a box of ``sizes``, whose top and left are ``corner``, to the sizes ``to``."""
    step = (sizes - 1) / np.maximum(to - 1, 1) * (to > 1) if align_corners else sizes / to
    start = (0.5 - 0.5 * step) * align_corners + (0 if corner is None else corner)
    rows = aligned(RESIZE, sizes, step[:, 1], start[:, 1], step[:, 0], start[:, 0])
    if corner is not None:
        rows[:, LEFT], rows[:, TOP] = corner[:, 1], corner[:, 0]
        rows[:, RIGHT : BOTTOM + 1] += rows[:, LEFT : TOP + 1]
    return rows


def mirror(sizes: np.ndarray) -> np.ndarray:
    """Swap left and right."""
    return aligned(INSIDE, sizes, -1, sizes[:, 1], 1, 0)


def upend(sizes: np.ndarray) -> np.ndarray:
    """Swap top and bottom."""
    return aligned(INSIDE, sizes, 1, 0, -1, sizes[:, 0])


def quarter_turns(sizes: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn anticlockwise, as ``torch.rot90`` does. Returns the rows and the new sizes."""
    cos = symbolic.pick([1, 0, -1, 0], turns % 4)
    sin = symbolic.pick([0, 1, 0, -1], turns % 4)
    x, y = sizes[:, 1] * (cos - sin < 0), sizes[:, 0] * (sin + cos < 0)
    rows = stage(MATRIX, INSIDE, sizes, cos, -sin, x, sin, cos, y, 0, 0, 1)
    return rows, np.where((turns % 2 == 1)[:, None], sizes[:, ::-1], sizes)


def cos_sin(degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and the sine, rounded so that quarter turns are exact."""
    radians = np.radians(degrees)
    return np.rint(np.cos(radians) * 2.0**40) / 2.0**40, np.rint(np.sin(radians) * 2.0**40) / 2.0**40


def about_centre(
    edge: int,
    sizes: np.ndarray,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    d: ArrayLike,
    x: ArrayLike = 0,
    y: ArrayLike = 0,
) -> np.ndarray:
    """Move the *picture* by the matrix [[a, b], [c, d]] about its centre, then by (x, y) pixels."""
    determinant = np.multiply(a, d) - np.multiply(b, c)
    symbolic.require(np.abs(determinant) > 1e-12, "it flattens the image to a line; keep its scale above 0")
    a, b, c, d = d / determinant, b / -determinant, c / -determinant, a / determinant
    centre_x, centre_y = sizes[:, 1] / 2, sizes[:, 0] / 2
    x, y = centre_x + x, centre_y + y
    return stage(MATRIX, edge, sizes, a, b, centre_x - a * x - b * y, c, d, centre_y - c * x - d * y, 0, 0, 1)


def displace(
    edge: int,
    sizes: np.ndarray,
    blocks: np.ndarray,
    scale_x: ArrayLike = 1,
    scale_y: ArrayLike = 1,
    density_x: ArrayLike = 1,
    density_y: ArrayLike = 1,
    margin: int = 0,
) -> np.ndarray:
    """Rows that each read a (2,H,W) block of the sizes ``blocks``. `place_fields` says where those lie."""
    return stage(FIELD, edge, sizes, 0, 0, blocks[:, 1], blocks[:, 0], scale_x, scale_y, density_x, density_y, margin)


def place_fields(rows: np.ndarray, start: int = 0, lengths: np.ndarray | None = None) -> np.ndarray:
    """Point rows at blocks that lie end to end in the field, from ``start``. In place.

    Rows from `displace` know their blocks' lengths.
    """
    lengths = 2 * rows[:, TERMS + 2] * rows[:, TERMS + 3] if lengths is None else lengths
    rows[:, TERMS], rows[:, TERMS + 1] = np.divmod(start + np.cumsum(lengths) - lengths, SPLIT)
    return rows


def from_unit_square(corners: np.ndarray) -> np.ndarray:
    """(B,3,3) homographies that take the unit square to (B,4,2) corners, clockwise from (0, 0) (Heckbert 1989)."""
    first, second, third, fourth = corners.transpose(1, 2, 0)
    a = second - third
    b = fourth - third
    twist = first - second + third - fourth
    determinant = a[0] * b[1] - a[1] * b[0]
    g = (twist[0] * b[1] - twist[1] * b[0]) / determinant
    h = (a[0] * twist[1] - a[1] * twist[0]) / determinant
    along_x = np.stack([*(second * (1 + g) - first), g], 1)
    along_y = np.stack([*(fourth * (1 + h) - first), h], 1)
    return np.stack([along_x, along_y, np.stack([*first, 0 * g + 1], 1)], 2)


def adjugates(matrices: np.ndarray) -> np.ndarray:
    """(B,3,3) matrices that undo these, up to a factor."""
    a, b, c, d, e, f, g, h, i = matrices.reshape(-1, 9).T
    entries = [
        *(e * i - f * h, c * h - b * i, b * f - c * e),
        *(f * g - d * i, a * i - c * g, c * d - a * f),
        *(d * h - e * g, b * g - a * h, a * e - b * d),
    ]
    return np.stack(entries, 1).reshape(-1, 3, 3)


def projective(edge: int, sizes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Rows from (B,3,3) matrices that lead from the output to the input."""
    return stage(MATRIX, edge, sizes, *(matrices / matrices[:, 2:, 2:]).reshape(-1, 9).T)


def from_index_matrices(edge: int, sizes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Rows from Kornia's (B,3,3) matrices, which lead from the input to the output and count pixels' centres."""
    to_indices = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    return projective(edge, sizes, np.linalg.inv(to_indices) @ adjugates(matrices) @ to_indices)
