// The build defines T, TYPE_<type> and OP_<op>.
typedef unsigned long long u64;
typedef decltype(T::x) Part;

#if defined(TYPE_u8x3) || defined(TYPE_u8x3pad)
#define LOWEST 0
#define HIGHEST 255
#else
#define LOWEST (-__int_as_float(0x7f800000))
#define HIGHEST __int_as_float(0x7f800000)
#endif

#if defined(OP_sum)
#define IDENTITY 0
__device__ Part fold(Part a, Part b) { return a + b; }
#elif defined(OP_product)
#define IDENTITY 1
__device__ Part fold(Part a, Part b) { return a * b; }
#elif defined(OP_min)
#define IDENTITY HIGHEST
__device__ Part fold(Part a, Part b) { return min(a, b); }
#elif defined(OP_max)
#define IDENTITY LOWEST
__device__ Part fold(Part a, Part b) { return max(a, b); }
#elif defined(OP_xor)
#define IDENTITY 0
__device__ Part fold(Part a, Part b) { return a ^ b; }
#endif

__device__ T combine(T a, T b) {
    a.x = fold(a.x, b.x);
    a.y = fold(a.y, b.y);
#ifndef TYPE_f32x2
    a.z = fold(a.z, b.z);
#endif
#ifdef TYPE_f32x4
    a.w = fold(a.w, b.w);
#endif
    return a;
}

extern "C" __global__ void components(const T *in, T *out, u64 size) {
    extern __shared__ T lanes[];
    const unsigned lane = threadIdx.x;
    T total;
    for (unsigned k = 0; k < sizeof(T) / sizeof(Part); k++) reinterpret_cast<Part *>(&total)[k] = IDENTITY;
    for (u64 i = u64(blockIdx.x) * blockDim.x + lane; i < size; i += u64(gridDim.x) * blockDim.x)
        total = combine(total, in[i]);
    lanes[lane] = total;
    __syncthreads();
    for (unsigned width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const unsigned other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] = total = combine(total, lanes[other]);
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = total;
}
