"""Moving masks, whose labels of 1, 2, 4 or 8 bytes are copied as they are."""

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu.points import find_corners, find_points, make_points
from augtta.executors.cpu.rows import Stored, locate
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    any_of,
    at_address,
    gather_words,
    lanes,
    load,
    pointer,
    reverse,
    store_bytes,
    to_ints,
    where,
)
from augtta.plan.geometry import NEAREST

_BYTE = np.zeros(1, np.uint8)


@kernel
def move_labels(
    fill: np.ndarray, table: np.ndarray, stages: np.ndarray, field: np.ndarray, out_table: np.ndarray, overlays: bool
) -> None:
    """``fill`` is one label, as an unsigned integer of the labels' width. The table's strides count labels."""
    label = fill[0]
    for sample in range(len(table)):
        source = pointer(stages[sample])
        image = locate(fill, table, 0, sample, 1)
        as_bytes = locate(_BYTE, table, 0, sample, 1)
        width = out_table[sample, WIDTH]
        room = floats(3 * round_up(width))
        room_for_corners = ints(round_up(width))
        corners = pointer(room_for_corners)
        points, in_memory = make_points(pointer(room), round_up(width), image)
        for row in range(out_table[sample, HEIGHT]):
            address = out_table[sample, ADDRESS] + row * width * fill.itemsize
            line = at_address(fill, address)
            start, end = find_points(source, stages.shape[1], NEAREST, row, width, pointer(field), points)
            find_corners(image, source, True, in_memory, start, end, corners)
            if not overlays:
                for at in range(start):
                    line[at] = label
                for at in range(end, width):
                    line[at] = label
            for at in range(start, end, LANES):
                whole = fill.itemsize == 1 and at + LANES <= end
                if whole and _copy(as_bytes, corners, points.cover, at, at_address(_BYTE, address), label, overlays):
                    continue
                for own in range(at, min(at + LANES, end)):
                    outside = line[own] if overlays else label
                    line[own] = image.start[corners[own]] if points.cover[own] > 0 else outside
        keep(room, room_for_corners)


@inline
def _copy(image: Stored, corners: Pointer, cover: Pointer, at: int, line: Pointer, fill: int, overlays: bool) -> bool:
    """Sixteen labels of one byte. Returns False if a gather would read past the image."""
    places = load(corners, at)
    first = corners[at]
    if not any_of(places != lanes() + first):
        labels = to_ints(load(image.start, first))
    elif not any_of(places != first - lanes()):
        labels = to_ints(reverse(load(image.start, first - (LANES - 1))))
    elif any_of(places > image.span - 4):
        return False
    else:
        labels = gather_words(image.start, places)
    outside = to_ints(load(line, at)) if overlays else lanes() * 0 + fill
    store_bytes(line, at, where(load(cover, at) > 0, labels, outside))
    return True
