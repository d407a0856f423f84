// What the seeded faults of fused operators share: a group works on each row, in f32.
#define ACC float
#include "../../portable/dialect.h"

#define ROW GLOBAL const T *in, GLOBAL T *out, u64 size
#define X(i) LOAD(in, GROUP * size + (i))
// Stores an element's result, or the row's only one.
#define Y(i, value) STORE(out, GROUP * size + (i), value)
#define TOTAL(value) \
    do { \
        const ACC total = value; \
        if (LANE == 0) STORE(out, GROUP, total); \
    } while (0)
