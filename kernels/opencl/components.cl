// The build defines T, TYPE_<type> and OP_<op>. For packed elements T is one component.
#if defined(TYPE_f32x3)
typedef float3 Vector;
#elif defined(TYPE_u8x3)
typedef uchar3 Vector;
#else
typedef T Vector;
#endif

#if defined(TYPE_f32x3) || defined(TYPE_u8x3)
#define GET(cells, i) vload3(i, cells)
#define PUT(cells, i, value) vstore3(value, i, cells)
#else
#define GET(cells, i) (cells)[i]
#define PUT(cells, i, value) ((cells)[i] = (value))
#endif

#if defined(TYPE_u8x3) || defined(TYPE_u8x3pad)
#define LOWEST 0
#define HIGHEST 255
#else
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#endif

#if defined(OP_sum)
#define IDENTITY 0
Vector combine(Vector a, Vector b) { return a + b; }
#elif defined(OP_product)
#define IDENTITY 1
Vector combine(Vector a, Vector b) { return a * b; }
#elif defined(OP_min)
#define IDENTITY HIGHEST
Vector combine(Vector a, Vector b) { return select(a, b, b < a); }
#elif defined(OP_max)
#define IDENTITY LOWEST
Vector combine(Vector a, Vector b) { return select(a, b, b > a); }
#elif defined(OP_xor)
#define IDENTITY 0
Vector combine(Vector a, Vector b) { return a ^ b; }
#endif

#define ACC Vector
#define CELL T
#include "room.h"

kernel void components(global const T *in, global T *out, local T *lanes, ulong size) {
    const size_t lane = get_local_id(0);
    Vector total = (Vector)(IDENTITY);
    for (ulong i = get_global_id(0); i < size; i += get_global_size(0)) total = combine(total, GET(in, i));
    const size_t cells = GATHER(total);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = cells; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) PUT(lanes, lane, combine(GET(lanes, lane), GET(lanes, other)));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (lane == 0) PUT(out, get_group_id(0), GET(lanes, 0));
}
