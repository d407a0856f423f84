// The two kernels that fill and check buffers, in both OpenCL C and CUDA. device.rs writes their table.
#ifdef __OPENCL_VERSION__
#define KERNEL kernel void
#define GLOBAL global
#define FUNCTION
#define GROUP get_group_id(0)
#define MEMBER get_local_id(0)
#define MEMBERS get_local_size(0)
#define LOWER atomic_min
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
typedef unsigned long long u64;
typedef ulonglong2 Wide;
#endif
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

#define WRITE 1u
#define CHECK 2u

// A period of zero means that `source` is the word to repeat. `bad` is the first changed byte.
typedef struct {
    u64 at, bytes, source, period, phase;
    u32 duties, bad;
} Fill;

// The component's width is in `duties`, from bit 8 up. `bad` is the first changed dot.
typedef struct {
    u64 at, count, stride, under, value;
    u32 duties, bad;
} Dots;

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

// `team` work-items for each of `rows` rows. A check puts back what lay under each dot.
KERNEL dots(GLOBAL u8 *arena, GLOBAL Dots *table, u32 first, u32 rows, u32 team, u32 duty) {
    const u64 item = (u64)GROUP * MEMBERS + MEMBER;
    if (item / team >= rows) return;
    GLOBAL Dots *row = table + first + item / team;
    const u32 width = row->duties >> 8;
    if (!(row->duties & duty)) return;
    const u64 at = row->at, count = row->count, stride = row->stride, value = row->value;
    const u64 written = duty == WRITE ? value : row->under;
    for (u64 i = item % team; i < count; i += team) {
        GLOBAL u8 *cell = arena + at + i * stride;
        if (duty == CHECK) {
            const u64 actual = width == 1 ? *cell
                             : width == 2 ? *(GLOBAL u16 *)cell
                             : width == 4 ? *(GLOBAL u32 *)cell
                                          : *(GLOBAL u64 *)cell;
            if ((actual ^ value) << (64 - 8 * width)) {
                LOWER(&row->bad, (u32)i);
                LOWER(&table->bad, 0u);
            }
        }
        if (width == 1) *cell = (u8)written;
        else if (width == 2) *(GLOBAL u16 *)cell = (u16)written;
        else if (width == 4) *(GLOBAL u32 *)cell = (u32)written;
        else *(GLOBAL u64 *)cell = written;
    }
}
