"""The Triton kernels. Axis 0 of a grid counts each sample's blocks of pixels, and axis 1 its groups of channels.

No argument that depends on a size or a draw is specialised, so a steady loop compiles nothing.
"""

import triton
import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.colour import run_step
from augtta.executors.cuda.inputs import SUMMARY, Earlier, Pixels, own_channel, read
from augtta.executors.cuda.maths import clamp, inline, level
from augtta.executors.cuda.names import (
    BIAS,
    EQUALIZING_TABLE,
    GAIN,
    GREY_B,
    GREY_G,
    GREY_R,
    PER_NEED,
    RANGE,
    STEP_COLUMNS,
    STEP_KIND,
    TONE_FILL,
)
from augtta.executors.cuda.record import (
    CHANNEL_STRIDE,
    CUTS,
    HEIGHT,
    PIXEL_STRIDE,
    ROW_STRIDE,
    SOURCE,
    TARGET,
    WIDTH,
    field,
    locate,
)
from augtta.executors.cuda.sampling import sample, walk

VARYING = ["start", "length", "depth", "passes", "blocks", "channels"]


@inline
def _deliver(
    out: tensor,
    onward: tensor,
    sums: tensor,
    tones: tensor,
    fields: tensor,
    final: tensor,
    r: tensor,
    g: tensor,
    b: tensor,
    p: tensor,
    area: tensor,
    channels: int,
    channels_last: tl.constexpr,
) -> None:
    """Store a sample's last pass in ``out``; any other in ``onward``, planar, with the block's sum of grey."""
    live = p < area
    target = tl.load(fields + TARGET)
    if not final:
        grey = tl.sum(tl.where(live, GREY_R * r + GREY_G * g + GREY_B * b, 0.0))
        tl.store(sums + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), grey)  # no atomics: repeatable
    for index in tl.static_range(3):
        value = r if index == 0 else (g if index == 1 else b)
        channel = tl.program_id(1) * 3 + index
        if channel < channels:
            if final:
                value = value * tl.load(tones + 3 * channel + GAIN) + tl.load(tones + 3 * channel + BIAS)
                tl.store(out + target + (p * channels + channel if channels_last else channel * area + p), value, live)
            else:
                tl.store(onward + target + (channel * area + p), value, live)


@inline
def _pixels(fields: tensor, p: tensor, channels: int) -> Pixels:
    width = field(fields, WIDTH)
    row = p // width
    group = tl.program_id(1) * 3
    return Pixels(p - row * width, row, field(fields, HEIGHT), width, group, tl.minimum(channels - 1 - group, 2))


@inline
def _unit(value: tensor, shown: tensor, tone: tensor, white: tl.constexpr, clip: tl.constexpr) -> tensor:
    if white != 1:
        # Division keeps an untouched pixel exactly what dividing the input by white gives.
        value = tl.div_rn(value, white) if tl.load(tone + GAIN) == 1 else value * (1 / white)
    value += tl.where(shown != 1, (1 - shown) * tl.load(tone + TONE_FILL), 0.0)  # the fill may be NaN
    if clip:
        value = clamp(value, 0.0, 1.0)
    return value


@inline
def _layer(
    pixels: tensor,
    shifts: tensor,
    fields: tensor,
    stages: tensor,
    depth: int,
    own: Pixels,
    kind: tl.constexpr,
    curved: tl.constexpr,
    sparse: tl.constexpr,
) -> tuple[tensor, tensor, tensor, tensor]:
    """What one map shows. If it is ``sparse``, a block that it does not reach reads nothing."""
    x, y, cover = walk(
        stages, depth, own.column.to(tl.float32) + 0.5, own.row.to(tl.float32) + 0.5, shifts, kind, curved
    )
    cover = tl.where(own.row < own.height, cover, 0.0)
    r = tl.zeros(x.shape, tl.float32)
    g, b, shown = r, r, r
    reached = tl.max(cover) > 0 if sparse else True
    if reached:
        stride = field(fields, CHANNEL_STRIDE)
        r, g, b, shown = sample(
            tl.load(fields + SOURCE).to(pixels.dtype) + own.first_channel * stride,
            tl.minimum(own.last, 1) * stride,
            own.last * stride,
            field(fields, ROW_STRIDE),
            field(fields, PIXEL_STRIDE),
            stages,
            x,
            y,
            cover,
            kind,
        )
    return r, g, b, shown


@triton.jit(do_not_specialize=VARYING, do_not_specialize_on_alignment=["pixels", "shifts"])
def resample(
    pixels: tensor,
    shifts: tensor,
    out: tensor,
    onward: tensor,
    sums: tensor,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
    kind: tl.constexpr,
    white: tl.constexpr,
    clip: tl.constexpr,
    curved: tl.constexpr,
    layers: tl.constexpr,
    coloured: tl.constexpr,
    within_pass: tl.constexpr,
    channels_last: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Resample once, and run the first pass of colour steps. ``pixels`` gives only the type of the source."""
    number = tl.program_id(0) // blocks
    fields, stages, steps = locate(words, start, length, depth, passes, number)
    area = field(fields, HEIGHT) * field(fields, WIDTH)
    first = tl.program_id(0) % blocks * block
    if first < area:
        p = first + tl.arange(0, block)
        own = _pixels(fields, p, channels)
        r, g, b, shown = _layer(pixels, shifts, fields, stages, depth, own, kind, curved, layers > 1)
        if layers > 1:
            for layer in range(1, layers):  # their records follow the first
                more_fields, more_stages, _ = locate(
                    words + layer * (length // layers), start, length, depth, passes, number
                )
                more = _layer(pixels, shifts, more_fields, more_stages, depth, own, kind, curved, True)
                r, g, b, shown = r + more[0], g + more[1], b + more[2], shown + more[3]
        r = _unit(r, shown, words + 3 * own_channel(own, 0), white, clip)
        g = _unit(g, shown, words + 3 * own_channel(own, 1), white, clip)
        b = _unit(b, shown, words + 3 * own_channel(own, 2), white, clip)

        last = field(fields, CUTS + 1)
        if coloured:
            for step in range(last):
                r, g, b = run_step(within_pass, steps + step * STEP_COLUMNS, own, own, r, g, b)
        final = last == field(fields, CUTS + passes)
        _deliver(out, onward, sums, words, fields, final, r, g, b, p, area, channels, channels_last)


@triton.jit(do_not_specialize=[*VARYING, "index", "table_pitch"])
def resume(
    previous: tensor,
    totals: tensor,
    summaries: tensor,
    tables: tensor,
    table_pitch: int,
    index: int,
    out: tensor,
    onward: tensor,
    sums: tensor,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
    starting_pass: tl.constexpr,
    within_pass: tl.constexpr,
    channels_last: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Run pass ``index`` of the samples that have one."""
    number = tl.program_id(0) // blocks
    fields, _, steps = locate(words, start, length, depth, passes, number)
    area = field(fields, HEIGHT) * field(fields, WIDTH)
    first = tl.program_id(0) % blocks * block
    begin = field(fields, CUTS + index)
    end = field(fields, CUTS + index + 1)
    if (first < area) & (begin < end):
        p = first + tl.arange(0, block)
        own = _pixels(fields, p, channels)
        image = previous + tl.load(fields + TARGET)
        mean = tl.load(totals + tl.program_id(1) * (tl.num_programs(0) // blocks) + number) / area.to(tl.float32)
        first_row = number.to(tl.int64) * channels
        earlier = Earlier(image, summaries + first_row * SUMMARY, mean, tables + first_row * table_pitch, table_pitch)
        r, g, b = read(image, own, 0, 0, True), read(image, own, 1, 0, True), read(image, own, 2, 0, True)
        r, g, b = run_step(starting_pass, steps + begin * STEP_COLUMNS, own, earlier, r, g, b)
        for step in range(begin + 1, end):
            r, g, b = run_step(within_pass, steps + step * STEP_COLUMNS, own, own, r, g, b)
        final = end == field(fields, CUTS + passes)
        _deliver(out, onward, sums, words, fields, final, r, g, b, p, area, channels, channels_last)


@triton.jit(do_not_specialize=[*VARYING, "index"])
def measure(
    previous: tensor,
    counts: tensor,
    summaries: tensor,
    index: int,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
    block: tl.constexpr,
) -> None:
    """Find the range or the histogram of each channel (axis 1), where pass ``index`` starts by needing it."""
    number = tl.program_id(0) // blocks
    fields, _, steps = locate(words, start, length, depth, passes, number)
    area = field(fields, HEIGHT) * field(fields, WIDTH)
    first = tl.program_id(0) % blocks * block
    begin = field(fields, CUTS + index)
    if (first < area) & (begin < field(fields, CUTS + index + 1)):
        need = tl.load(steps + begin * STEP_COLUMNS + STEP_KIND).to(tl.int32) // PER_NEED
        p = first + tl.arange(0, block)
        at = previous + tl.load(fields + TARGET) + tl.program_id(1) * area + tl.minimum(p, area - 1)
        row = number.to(tl.int64) * channels + tl.program_id(1)
        if need == RANGE:
            values = tl.load(at)
            known = values * 0 == 0
            tl.atomic_max(summaries + row * SUMMARY, tl.max(tl.where(known, -values, -float("inf"))))
            tl.atomic_max(summaries + row * SUMMARY + 1, tl.max(tl.where(known, values, -float("inf"))))
        elif need == EQUALIZING_TABLE:
            found = tl.histogram(tl.where(p < area, level(tl.load(at)).to(tl.int32), 0), 256)
            bins = tl.arange(0, 256)
            found -= tl.where(bins == 0, tl.maximum(first + block - area, 0), 0)
            tl.atomic_add(counts + row * 256 + bins, found, found > 0)
