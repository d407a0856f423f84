// The two kernels that fill and check buffers, in OpenCL C, CUDA and GLSL. device.rs writes their table.
#if defined(VULKAN)
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#define u8 uint8_t
#define u16 uint16_t
#define u32 uint
#define u64 uint64_t
#define Wide u64vec2
#define VIEW(type, name) { type name[]; }
#define VIEWS(number, name) \
    layout(binding = number) buffer name##1 VIEW(u8, name##_u8); \
    layout(binding = number) buffer name##2 VIEW(u16, name##_u16); \
    layout(binding = number) buffer name##4 VIEW(u32, name##_u32); \
    layout(binding = number) buffer name##8 VIEW(u64, name##_u64); \
    layout(binding = number) buffer name##16 VIEW(Wide, name##_Wide)
VIEWS(0, arena);
VIEWS(1, tiles);
VIEWS(2, table);
layout(push_constant) uniform Told { u32 offset, first, rows, duty; };
layout(local_size_x = 128) in;
#define KERNEL(name) void name()
#define CELL(view, type, bytes, buffer, at) buffer##view[u32((at) / bytes)]
#define AS(type, value) type(value)
#define GROUP gl_WorkGroupID.x
#define MEMBER gl_LocalInvocationID.x
#define MEMBERS gl_WorkGroupSize.x
#define LOWER atomicMin
#define RAISE atomicAdd
#define ZEROS(word) (word >> 32 != 0 ? 31 - findMSB(u32(word >> 32)) : 63 - findMSB(u32(word)))
#else
#ifdef __OPENCL_VERSION__
#define ENTRY kernel void
#define GLOBAL global
#define GROUP get_group_id(0)
#define MEMBER get_local_id(0)
#define MEMBERS get_local_size(0)
#define LOWER(cell, value) atomic_min(&cell, value)
#define RAISE(cell, value) atomic_add(&cell, value)
#define ZEROS clz
typedef ulong u64;
typedef ulong2 Wide;
#else
#define ENTRY extern "C" __global__ void
#define GLOBAL
#define GROUP blockIdx.x
#define MEMBER threadIdx.x
#define MEMBERS blockDim.x
#define LOWER(cell, value) atomicMin(&cell, value)
#define RAISE(cell, value) atomicAdd(&cell, value)
#define ZEROS __clzll
typedef unsigned long long u64;
typedef ulonglong2 Wide;
#endif
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
#define KERNEL(name) ENTRY name(GLOBAL u8 *arena, GLOBAL u8 *tiles, GLOBAL u8 *table, u32 offset, u32 first, u32 rows, u32 duty)
#define CELL(view, type, bytes, buffer, at) (*(GLOBAL type *)(buffer + (at)))
#define AS(type, value) ((type)(value))
#endif

// What lies at a byte of a buffer.
#define U8(buffer, at) CELL(_u8, u8, 1, buffer, at)
#define U16(buffer, at) CELL(_u16, u16, 2, buffer, at)
#define U32(buffer, at) CELL(_u32, u32, 4, buffer, at)
#define U64(buffer, at) CELL(_u64, u64, 8, buffer, at)
#define WIDE(buffer, at) CELL(_Wide, Wide, 16, buffer, at)
#define LOAD(buffer, at, width) \
    (width == 1 ? AS(u64, U8(buffer, at)) : width == 2 ? AS(u64, U16(buffer, at)) : width == 4 ? AS(u64, U32(buffer, at)) : U64(buffer, at))

#define WRITE 1u
#define CHECK 2u
#define RESTORE 4u
#define TILED 8u
#define RUNS_FIRST 16u
#define ORDERED 32u

// The work-items that share a row of patches.
#define TEAM 32u

// A kernel takes `rows` rows from number `first` on, among those that start `offset` words into the table.
#define WORD(number) U64(table, row + 8 * (number))
#define LOW(number) U32(table, row + 8 * (number))
#define HIGH(number) U32(table, row + 8 * (number) + 4)
// The last half word of the table's first row says whether any row is bad.
#define ANY_BAD U32(table, 44)

// A period of zero means that `source` is the word to repeat.
#define BYTE_OF(byte) (period == 0 ? AS(u8, source >> 8 * ((at + byte) % 8)) : U8(tiles, source + (phase + byte) % period))

// A group for each row. The row's last half word gets the first changed byte.
KERNEL(fills) {
    const u64 row = 8 * (offset + 6 * (AS(u64, first) + GROUP));
    if ((LOW(5) & duty) == 0) return;
    const u64 at = WORD(0), bytes = WORD(1), source = WORD(2), period = WORD(3), phase = WORD(4);
    u64 head = (16 - at % 16) % 16;
    if (head > bytes) head = bytes;
    const u64 wides = (bytes - head) / 16;
    u64 bad = bytes;

    for (u64 i = MEMBER; i < bytes - 16 * wides; i += MEMBERS) {
        const u64 byte = i < head ? i : i + 16 * wides;
        const u8 expected = BYTE_OF(byte);
        if (duty == WRITE) U8(arena, at + byte) = expected;
        else if (U8(arena, at + byte) != expected && byte < bad) bad = byte;
    }

    if (MEMBER < wides) {
        Wide expected;
        expected.x = source;
        expected.y = source;
        u64 place = 0, step = 0, wrong = wides;
        if (period != 0) {
            place = (phase + head + 16 * AS(u64, MEMBER)) % period;
            step = 16 * AS(u64, MEMBERS) % period;
        }
        for (u64 i = MEMBER; i < wides; i += MEMBERS) {
            if (period != 0) {
                expected = WIDE(tiles, source + place);
                place += step;
                if (place >= period) place -= period;
            }
            if (duty == WRITE) {
                WIDE(arena, at + head + 16 * i) = expected;
            } else {
                const Wide actual = WIDE(arena, at + head + 16 * i);
                if (((actual.x ^ expected.x) | (actual.y ^ expected.y)) != 0 && i < wrong) wrong = i;
            }
        }
        if (wrong < wides) {
            u64 byte = head + 16 * wrong;
            const u64 last = byte + 15;
            while (byte < last && U8(arena, at + byte) == BYTE_OF(byte)) byte++;
            if (byte < bad) bad = byte;
        }
    }

    if (bad < bytes) {
        LOWER(HIGH(5), AS(u32, bad));
        LOWER(ANY_BAD, 0u);
    }
}

// A team for each row, which has `count` cells of a lattice (see model/lines.rs), from number `from` on.
// `duties` has their width from bit 8 up, and from bit 16 the precision of the floats that their values
// are rounded to, if they are. ORDERED floats lie in an interval: from `base` to `slope` above it, or as
// pairs in a tile say. The row gets a count of the wrong cells, and the number of the first.
KERNEL(patches) {
    const u64 item = AS(u64, GROUP) * MEMBERS + MEMBER, row = 8 * (offset + 19 * (first + item / TEAM));
    if (item / TEAM >= rows) return;
    const u32 count = LOW(16), duties = LOW(17);
    if ((duties & duty) == 0 || item % TEAM >= count) return;
    const u64 at = WORD(0), runs = WORD(1), first_line = WORD(2), every = WORD(3), wrap = WORD(4), outer = WORD(5);
    const u64 across = WORD(6), len = WORD(7), stride = WORD(8), base = WORD(9), slope = WORD(10), period = WORD(11);
    const u64 phase = WORD(12), under = WORD(13), all_bits = WORD(14), from = WORD(15), slack = HIGH(16);
    const u32 width = duties >> 8 & 0xff, digits = duties >> 16;
    const bool runs_first = (duties & RUNS_FIRST) != 0, ordered = (duties & ORDERED) != 0;
    // Cells are numbered along the side on which they lie closer together.
    const u64 side = runs_first ? runs : len;
    const u64 skip = TEAM / side, shift = TEAM % side;
    u64 major = (from + item % TEAM) / side, minor = (from + item % TEAM) % side;
    u32 wrong = 0, bad = 0;

    for (u32 number = AS(u32, item % TEAM); number < count; number += TEAM) {
        const u64 index = runs_first ? major : minor;
        const u64 line = first_line + (runs_first ? minor : major) * every;
        const u64 turn = wrap == 1 ? line : line / wrap;
        const u64 cell = at + turn * outer + (line - turn * wrap) * across + index * stride;

        u64 value = base, mask = all_bits, span = slack;
        if ((duties & TILED) != 0) {
            const u64 entry = base + (phase + index) % period * (ordered ? 2 * width : width);
            value = LOAD(tiles, entry, width);
            if (ordered) span = LOAD(tiles, entry + width, width);
        } else if (ordered) span = slope;
        else if (slope != 0) value += slope * (period == 1 ? index : (phase + index) / period);
        if (digits != 0 && value != 0) {
            const u64 sign = value >> 63, size = sign != 0 ? -value : value;
            const u32 zeros = AS(u32, ZEROS(size)), bias = (1u << (8 * width - digits - 1)) - 1;
            value = (AS(u64, 62 - zeros + bias) << (digits - 1)) + (size << zeros >> (64 - digits));
            value |= sign << (8 * width - 1);
            if (size << zeros << digits != 0) span++;
        } else if (digits != 0) {
            mask >>= 1;
        }

        if (duty == CHECK) {
            u64 held = LOAD(arena, cell, width);
            if (ordered) held ^= held > mask >> 1 ? mask : mask ^ mask >> 1;
            if ((held & mask) - (value & mask) > span && wrong++ == 0) bad = number;
            value = under;
        }
        if (duty == WRITE || (duties & RESTORE) != 0) {
            if (width == 1) U8(arena, cell) = AS(u8, value);
            else if (width == 2) U16(arena, cell) = AS(u16, value);
            else if (width == 4) U32(arena, cell) = AS(u32, value);
            else U64(arena, cell) = value;
        }

        major += skip;
        minor += shift;
        if (minor >= side) {
            minor -= side;
            major++;
        }
    }

    if (wrong != 0) {
        RAISE(HIGH(17), wrong);
        LOWER(HIGH(18), bad);
        LOWER(ANY_BAD, 0u);
    }
}
