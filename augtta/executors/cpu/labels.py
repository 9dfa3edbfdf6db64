"""Moving masks, whose labels of 1, 2, 4 or 8 bytes are copied as they are."""

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu.points import find_corners, find_points, make_points
from augtta.executors.cpu.rows import Stored, fetch_frame, locate, make_axis
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres, find_taps, note, walk
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    advance,
    any_of,
    at_address,
    gather_words,
    lanes,
    load,
    pointer,
    prefetch,
    reverse,
    store_bytes,
    to_ints,
    where,
)
from augtta.plan.geometry import NEAREST, TURNED, WARPED

_BYTE = np.zeros(1, np.uint8)


@kernel
def move_labels(
    fill: np.ndarray,
    table: np.ndarray,
    stages: np.ndarray,
    forms: np.ndarray,
    field: np.ndarray,
    out_table: np.ndarray,
    overlays: bool,
) -> None:
    """``fill`` is one label, as an unsigned integer of the labels' width. The table's strides count labels."""
    depth = stages.shape[1]
    for sample in range(len(table)):
        source = pointer(stages[sample])
        image = locate(fill, table, 0, sample, 1)
        as_bytes = locate(_BYTE, table, 0, sample, 1)
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        pitch = round_up(max(height, width))
        room, more_room, room_for_corners = floats(3 * pitch), floats(3 * pitch), ints(pitch)
        points, in_memory = make_points(pointer(room), pitch, image)
        across, down = make_axis(room, 1, pitch, pitch), make_axis(more_room, 1, pitch, pitch)
        warped = forms[sample] == WARPED
        turned = (forms[sample] == TURNED) != image.axis
        if warped or turned:
            fetch_frame(image, source, fill.itemsize, height * width)
        if not warped:  # each axis has its own places, which walking the diagonal gives
            along_x, along_y = (down, across) if image.axis else (across, down)
            for at in range(0, pitch, LANES):
                note(walk(source, depth, NEAREST, centres(at), centres(at), pointer(field)), along_x, along_y, at)
            find_taps(source, image.axis, NEAREST, image.pixel_stride, across)
            find_taps(source, 1 - image.axis, NEAREST, image.row_stride, down)
        columns, rows = (down, across) if turned else (across, down)

        for row in range(height):
            if warped:
                start, end = find_points(source, depth, NEAREST, row, (0, width), pointer(field), points)
                corners, cover, offset, ahead = pointer(room_for_corners), points.cover, 0, 0
                find_corners(image, source, True, in_memory, start, end, corners)
            else:
                start, end = 0, width if rows.shown[row] else 0
                corners, cover, offset = columns.places, columns.shown, rows.places[row]
                ahead = rows.places[min(row + 6, height - 1)]
            address = out_table[sample, ADDRESS] + row * width * fill.itemsize
            line = at_address(fill, address)
            label = fill[0]
            for at in range(0 if overlays else start):
                line[at] = label
            for at in range(end, 0 if overlays else width):
                line[at] = label
            for at in range(start, end, LANES):
                prefetch(image.start, ahead + corners[at])
                whole = fill.itemsize == 1 and at + LANES <= end
                if whole and _copy(as_bytes, offset, corners, cover, at, at_address(_BYTE, address), label, overlays):
                    continue
                for own in range(at, min(at + LANES, end)):
                    outside = line[own] if overlays else label
                    line[own] = image.start[offset + corners[own]] if cover[own] > 0 else outside
        keep(room, more_room, room_for_corners)


@inline
def _copy(
    image: Stored, offset: int, corners: Pointer, cover: Pointer, at: int, line: Pointer, fill: int, overlays: bool
) -> bool:
    """Sixteen labels of one byte. Returns False if a gather would read past the image."""
    start = advance(image.start, offset)
    places = load(corners, at)
    first = corners[at]
    if not any_of(places != lanes() + first):
        labels = to_ints(load(start, first))
    elif not any_of(places != first - lanes()):
        labels = to_ints(reverse(load(start, first - (LANES - 1))))
    elif any_of(places > image.span - offset - 4):
        return False
    else:
        labels = gather_words(start, places)
    outside = to_ints(load(line, at)) if overlays else lanes() * 0 + fill
    store_bytes(line, at, where(load(cover, at) > 0, labels, outside))
    return True
