"""The Triton kernels. Axis 0 of a grid counts each sample's blocks of pixels, and axis 1 its groups of channels.

No argument that depends on a size or a draw is specialised, so a steady loop compiles nothing.
"""

import triton
import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.colour import level, open_pass, run_steps
from augtta.executors.cuda.names import BIAS, EQUALIZE, GAIN, GREY_B, GREY_G, GREY_R, STEP_KIND, STRETCH, TONE_FILL
from augtta.executors.cuda.record import (
    CHANNEL_STRIDE,
    CUTS,
    HEIGHT,
    PIXEL_STRIDE,
    ROW_STRIDE,
    SOURCE,
    STEP_COLUMNS,
    TARGET,
    WIDTH,
    field,
    locate,
)
from augtta.executors.cuda.sampling import clamp, sample, walk

SUMMARY = tl.constexpr(258)
_VARYING = ["start", "length", "depth", "passes", "blocks", "channels"]


@triton.jit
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
    live, group, target = p < area, tl.program_id(1) * 3, tl.load(fields + TARGET)
    if not final:
        grey = tl.sum(tl.where(live, GREY_R * r + GREY_G * g + GREY_B * b, 0.0))
        tl.store(sums + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), grey)  # no atomics: repeatable
    for index in tl.static_range(3):
        value, channel = r if index == 0 else (g if index == 1 else b), group + index
        if channel < channels:
            if final:
                value = value * tl.load(tones + 3 * channel + GAIN) + tl.load(tones + 3 * channel + BIAS)
                tl.store(out + target + (p * channels + channel if channels_last else channel * area + p), value, live)
            else:
                tl.store(onward + target + (channel * area + p), value, live)


@triton.jit
def _unit(value: tensor, shown: tensor, tone: tensor, white: tl.constexpr, clip: tl.constexpr) -> tensor:
    if white != 1:
        # Division keeps an untouched pixel exactly what dividing the input by white gives.
        value = tl.div_rn(value, white) if tl.load(tone + GAIN) == 1 else value * (1 / white)
    value += (1 - shown) * tl.load(tone + TONE_FILL)
    if clip:
        value = clamp(value, 0.0, 1.0)
    return value


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=["pixels", "shifts"])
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
    coloured: tl.constexpr,
    channels_last: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Resample once, and run the first pass of colour steps. ``pixels`` gives only the type of the source."""
    fields, stages, steps = locate(words, start, length, depth, passes, tl.program_id(0) // blocks)
    width = field(fields, WIDTH)
    area, first = field(fields, HEIGHT) * width, tl.program_id(0) % blocks * block
    if first < area:
        p = first + tl.arange(0, block)
        y = p // width
        x = p - y * width
        u, v, cover = walk(stages, depth, x.to(tl.float32) + 0.5, y.to(tl.float32) + 0.5, shifts, kind, curved)

        group, stride = tl.program_id(1) * 3, field(fields, CHANNEL_STRIDE)
        second, third = tl.minimum(channels - 1 - group, 1), tl.minimum(channels - 1 - group, 2)
        image = tl.load(fields + SOURCE).to(pixels.dtype) + group * stride
        row_stride, pixel_stride, cover = (
            field(fields, ROW_STRIDE),
            field(fields, PIXEL_STRIDE),
            tl.where(p < area, cover, 0.0),
        )
        r, g, b, shown = sample(
            image, second * stride, third * stride, row_stride, pixel_stride, stages, u, v, cover, kind
        )
        r = _unit(r, shown, words + 3 * group, white, clip)
        g = _unit(g, shown, words + 3 * (group + second), white, clip)
        b = _unit(b, shown, words + 3 * (group + third), white, clip)

        last = field(fields, CUTS + 1)
        if coloured:
            r, g, b = run_steps(steps, 0, last, r, g, b, 0.0, x, y, group * area + p, second * area, third * area)
        final = last == field(fields, CUTS + passes)
        _deliver(out, onward, sums, words, fields, final, r, g, b, p, area, channels, channels_last)


@triton.jit(do_not_specialize=[*_VARYING, "index"])
def resume(
    previous: tensor,
    totals: tensor,
    summaries: tensor,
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
    channels_last: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Run pass ``index`` of the samples that have one."""
    number = tl.program_id(0) // blocks
    fields, _, steps = locate(words, start, length, depth, passes, number)
    height, width = field(fields, HEIGHT), field(fields, WIDTH)
    area, first = height * width, tl.program_id(0) % blocks * block
    begin, end = field(fields, CUTS + index), field(fields, CUTS + index + 1)
    if (first < area) & (begin < end):
        p = first + tl.arange(0, block)
        y = p // width
        x = p - y * width
        group, step = tl.program_id(1) * 3, steps + begin * STEP_COLUMNS
        image, summary = previous + tl.load(fields + TARGET), summaries + number.to(tl.int64) * channels * SUMMARY
        second, third = tl.minimum(group + 1, channels - 1), tl.minimum(group + 2, channels - 1)
        r = open_pass(step, image + group * area, p < area, x, y, height, width, summary + group * SUMMARY)
        g = open_pass(step, image + second * area, p < area, x, y, height, width, summary + second * SUMMARY)
        b = open_pass(step, image + third * area, p < area, x, y, height, width, summary + third * SUMMARY)
        mean = tl.load(totals + tl.program_id(1) * (tl.num_programs(0) // blocks) + number) / area.to(tl.float32)
        r, g, b = run_steps(
            steps, begin, end, r, g, b, mean, x, y, group * area + p, (second - group) * area, (third - group) * area
        )
        final = end == field(fields, CUTS + passes)
        _deliver(out, onward, sums, words, fields, final, r, g, b, p, area, channels, channels_last)


@triton.jit(do_not_specialize=[*_VARYING, "index"])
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
    area, first = field(fields, HEIGHT) * field(fields, WIDTH), tl.program_id(0) % blocks * block
    begin = field(fields, CUTS + index)
    if (first < area) & (begin < field(fields, CUTS + index + 1)):
        kind = tl.load(steps + begin * STEP_COLUMNS + STEP_KIND)
        p = first + tl.arange(0, block)
        at = previous + tl.load(fields + TARGET) + tl.program_id(1) * area + tl.minimum(p, area - 1)
        row = number.to(tl.int64) * channels + tl.program_id(1)
        if kind == STRETCH:
            values = tl.load(at)
            tl.atomic_max(summaries + row * SUMMARY, -tl.min(values))
            tl.atomic_max(summaries + row * SUMMARY + 1, tl.max(values))
        elif kind == EQUALIZE:
            found = tl.histogram(tl.where(p < area, level(tl.load(at)).to(tl.int32), 0), 256)
            bins = tl.arange(0, 256)
            found -= tl.where(bins == 0, tl.maximum(first + block - area, 0), 0)
            tl.atomic_add(counts + row * 256 + bins, found, found > 0)
