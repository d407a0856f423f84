// The probes' kernels, in the common part of OpenCL C and CUDA.
#ifdef __OPENCL_VERSION__
typedef ulong word;
#define KERNEL __kernel
#define GLOBAL __global
#define GROUP get_group_id(0)
#define LANE get_local_id(0)
#define LANES get_local_size(0)
#else
typedef unsigned long long word;
#define KERNEL __global__
#define GLOBAL
#define GROUP blockIdx.x
#define LANE threadIdx.x
#define LANES blockDim.x
#define atomic_add atomicAdd
#define atomic_min atomicMin
#endif

KERNEL void bump(GLOBAL word *memory) { memory[0] += 1; }

KERNEL void write_words(GLOBAL word *memory, word first, word last, word steps, word background, word slope) {
    const word from = first + (word)GROUP * LANES * steps;
    const word to = from + LANES * steps < last ? from + LANES * steps : last;
    for (word at = from + LANE; at < to; at += LANES) memory[at] = background + at * slope;
}

#define GROUND (background + at * slope)
#define PATTERN (base + (at * 8 & phase) * 0x0101010101010101)

// Counts the words that differ from a `BlockContent`, and notes the first group that saw one:
// in report[0] and report[1] for the filled bytes, in report[2] and report[3] for the others.
KERNEL void verify(GLOBAL const word *memory, GLOBAL unsigned int *report, word last, word steps,
                    word background, word slope, word start, word end, word base, word phase) {
    const word from = (word)GROUP * LANES * steps;
    const word to = from + LANES * steps < last ? from + LANES * steps : last;
    unsigned int inside = 0, outside = 0;
    // Nearly every group lies on one side of the fill's edges, and then runs at the memory's pace.
    if (from * 8 >= start && to * 8 <= end) {
        for (word at = from + LANE; at < to; at += LANES) inside += memory[at] != PATTERN;
    } else if (to * 8 <= start || from * 8 >= end) {
        for (word at = from + LANE; at < to; at += LANES) outside += memory[at] != GROUND;
    } else {
        for (word at = from + LANE; at < to; at += LANES) {
            word byte = at * 8, filled = byte + 8 > start && byte < end ? ~(word)0 : 0;
            if (filled && byte < start) filled <<= 8 * (start - byte);
            if (filled && byte + 8 > end) filled &= ~(word)0 >> 8 * (byte + 8 - end);
            inside += ((memory[at] ^ PATTERN) & filled) != 0;
            outside += ((memory[at] ^ GROUND) & ~filled) != 0;
        }
    }
    if (inside) atomic_add(report, inside), atomic_min(report + 1, (unsigned int)GROUP);
    if (outside) atomic_add(report + 2, outside), atomic_min(report + 3, (unsigned int)GROUP);
}
