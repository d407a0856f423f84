// The two kernels that fill and check buffers, in both OpenCL C and CUDA. device.rs writes their table.
#ifdef __OPENCL_VERSION__
#define KERNEL kernel void
#define GLOBAL global
#define FUNCTION
#define GROUP get_group_id(0)
#define MEMBER get_local_id(0)
#define MEMBERS get_local_size(0)
#define LOWER atomic_min
#define RAISE atomic_add
#define ZEROS clz
typedef ulong u64;
typedef ulong2 Wide;
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define FUNCTION __device__ inline
#define GROUP blockIdx.x
#define MEMBER threadIdx.x
#define MEMBERS blockDim.x
#define LOWER atomicMin
#define RAISE atomicAdd
#define ZEROS __clzll
typedef unsigned long long u64;
typedef ulonglong2 Wide;
#endif
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

#define WRITE 1u
#define CHECK 2u
#define RESTORE 4u
#define TILED 8u
#define RUNS_FIRST 16u
#define ORDERED 32u

// The work-items that share a row of patches.
#define TEAM 32u

// A period of zero means that `source` is the word to repeat. `bad` is the first changed byte.
typedef struct {
    u64 at, bytes, source, period, phase;
    u32 duties, bad;
} Fill;

// `count` cells of a lattice (see model/lines.rs), from number `from` on. `duties` has their width from
// bit 8 up, and from bit 16 the precision of the floats that their values are rounded to, if they are.
// ORDERED floats lie in an interval: from `base` to `slope` above it, or as pairs in a tile say.
// `bad` is the first wrong cell, and `wrong` counts them.
typedef struct {
    u64 at, runs, first, every, wrap, outer, across, len, stride;
    u64 base, slope, period, phase, under, mask, from;
    u32 count, span, duties, wrong, unused, bad;
} Patch;

FUNCTION u8 byte_of(const Fill *fill, GLOBAL const u8 *tiles, u64 offset) {
    if (fill->period == 0) return (u8)(fill->source >> 8 * ((fill->at + offset) % 8));
    return tiles[fill->source + (fill->phase + offset) % fill->period];
}

// A group for each row. Row 0 only says whether any row is bad.
KERNEL fills(GLOBAL u8 *arena, GLOBAL const u8 *tiles, GLOBAL Fill *table, u32 duty) {
    GLOBAL Fill *row = table + 1 + GROUP;
    const Fill fill = *row;
    if (!(fill.duties & duty)) return;
    GLOBAL u8 *bytes = arena + fill.at;
    u64 head = (16 - fill.at % 16) % 16;
    if (head > fill.bytes) head = fill.bytes;
    const u64 wides = (fill.bytes - head) / 16;
    u64 bad = fill.bytes;

    for (u64 i = MEMBER; i < fill.bytes - 16 * wides; i += MEMBERS) {
        const u64 offset = i < head ? i : i + 16 * wides;
        const u8 expected = byte_of(&fill, tiles, offset);
        if (duty == WRITE) bytes[offset] = expected;
        else if (bytes[offset] != expected && offset < bad) bad = offset;
    }

    if (MEMBER < wides) {
        GLOBAL Wide *body = (GLOBAL Wide *)(bytes + head);
        Wide expected;
        expected.x = fill.source;
        expected.y = fill.source;
        u64 place = 0, step = 0, wrong = wides;
        if (fill.period) {
            place = (fill.phase + head + 16 * (u64)MEMBER) % fill.period;
            step = 16 * (u64)MEMBERS % fill.period;
        }
        for (u64 i = MEMBER; i < wides; i += MEMBERS) {
            if (fill.period) {
                expected = *(GLOBAL const Wide *)(tiles + fill.source + place);
                place += step;
                if (place >= fill.period) place -= fill.period;
            }
            if (duty == WRITE) {
                body[i] = expected;
            } else {
                const Wide actual = body[i];
                if (((actual.x ^ expected.x) | (actual.y ^ expected.y)) && i < wrong) wrong = i;
            }
        }
        if (wrong < wides) {
            u64 offset = head + 16 * wrong;
            const u64 last = offset + 15;
            while (offset < last && bytes[offset] == byte_of(&fill, tiles, offset)) offset++;
            if (offset < bad) bad = offset;
        }
    }

    if (bad < fill.bytes) {
        LOWER(&row->bad, (u32)bad);
        LOWER(&table->bad, 0u);
    }
}

FUNCTION u64 load(GLOBAL const u8 *cell, u32 width) {
    return width == 1 ? *cell
         : width == 2 ? *(GLOBAL const u16 *)cell
         : width == 4 ? *(GLOBAL const u32 *)cell
                      : *(GLOBAL const u64 *)cell;
}

FUNCTION void store(GLOBAL u8 *cell, u32 width, u64 value) {
    if (width == 1) *cell = (u8)value;
    else if (width == 2) *(GLOBAL u16 *)cell = (u16)value;
    else if (width == 4) *(GLOBAL u32 *)cell = (u32)value;
    else *(GLOBAL u64 *)cell = value;
}

// A team for each of `rows` rows, which start `offset` fills into the table.
KERNEL patches(GLOBAL u8 *arena, GLOBAL const u8 *tiles, GLOBAL Fill *table, u32 offset, u32 first, u32 rows, u32 duty) {
    const u64 item = (u64)GROUP * MEMBERS + MEMBER;
    if (item / TEAM >= rows) return;
    GLOBAL Patch *row = (GLOBAL Patch *)(table + offset) + first + item / TEAM;
    if (!(row->duties & duty) || item % TEAM >= row->count) return;
    const Patch patch = *row;
    const u32 width = patch.duties >> 8 & 0xff, precision = patch.duties >> 16;
    // Cells are numbered along the side on which they lie closer together.
    const u64 side = patch.duties & RUNS_FIRST ? patch.runs : patch.len;
    const u64 skip = TEAM / side, shift = TEAM % side;
    u64 major = (patch.from + item % TEAM) / side, minor = (patch.from + item % TEAM) % side;
    u32 wrong = 0, bad = 0;

    for (u32 number = item % TEAM; number < patch.count; number += TEAM) {
        const u64 index = patch.duties & RUNS_FIRST ? major : minor;
        const u64 line = patch.first + (patch.duties & RUNS_FIRST ? minor : major) * patch.every;
        const u64 outer = patch.wrap == 1 ? line : line / patch.wrap;
        GLOBAL u8 *cell = arena + patch.at + outer * patch.outer + (line - outer * patch.wrap) * patch.across + index * patch.stride;

        u64 value = patch.base, mask = patch.mask, span = patch.span;
        const u32 ordered = patch.duties & ORDERED;
        if (patch.duties & TILED) {
            GLOBAL const u8 *entry = tiles + patch.base + (patch.phase + index) % patch.period * (ordered ? 2 * width : width);
            value = load(entry, width);
            if (ordered) span = load(entry + width, width);
        } else if (ordered) span = patch.slope;
        else if (patch.slope) value += patch.slope * (patch.period == 1 ? index : (patch.phase + index) / patch.period);
        if (precision && value) {
            const u64 sign = value >> 63, size = sign ? -value : value;
            const u32 zeros = (u32)ZEROS(size), bias = (1u << (8 * width - precision - 1)) - 1;
            value = ((u64)(62 - zeros + bias) << (precision - 1)) + (size << zeros >> (64 - precision));
            value |= sign << (8 * width - 1);
            span += size << zeros << precision != 0;
        } else if (precision) {
            mask >>= 1;
        }

        if (duty == CHECK) {
            u64 held = load(cell, width);
            if (ordered) held ^= held > mask >> 1 ? mask : mask ^ mask >> 1;
            if ((held & mask) - (value & mask) > span && !wrong++) bad = number;
        }
        if (duty == WRITE) store(cell, width, value);
        else if (patch.duties & RESTORE) store(cell, width, patch.under);

        major += skip;
        minor += shift;
        if (minor >= side) {
            minor -= side;
            major++;
        }
    }

    if (wrong) {
        RAISE(&row->wrong, wrong);
        LOWER(&row->bad, bad);
        LOWER(&table->bad, 0u);
    }
}
