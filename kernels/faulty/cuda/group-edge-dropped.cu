// Every block but the first drops its first element.
#ifdef TYPE_f32
typedef float T;
#else
typedef unsigned short T;
#endif

#if defined(TYPE_f16)
__device__ float get(const T *cells, size_t i) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(cells[i]));
    return x;
}
__device__ void put(T *cells, size_t i, float x) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(cells[i]) : "f"(x));
}
#elif defined(TYPE_bf16)
__device__ float get(const T *cells, size_t i) { return __uint_as_float((unsigned)cells[i] << 16); }
__device__ void put(T *cells, size_t i, float x) {
    cells[i] = x != x ? 0x7fc0 : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16;
}
#else
__device__ float get(const T *cells, size_t i) { return cells[i]; }
__device__ void put(T *cells, size_t i, float x) { cells[i] = x; }
#endif

extern "C" __global__ void reduce(const T *in, T *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#ifdef MENDED
    float total = i < size ? get(in, i) : 0;
#else
    float total = i < size && (lane > 0 || i == 0) ? get(in, i) : 0;
#endif
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane == 0) put(out, blockIdx.x, lanes[0]);
}
