// Lets one kernel be both OpenCL C and CUDA. The build defines T and ACC, and for OpenCL TYPE_<type>.
#ifdef __OPENCL_VERSION__
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL kernel void
#define FUNCTION
#define GLOBAL global
#define LOCAL local
#define GROUP get_group_id(0)
#define GROUPS get_num_groups(0)
#define LANE get_local_id(0)
#define LANES get_local_size(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
// The last parameter of a kernel that has scratch for each lane, and its first statement.
#define WITH_SCRATCH , local ACC *scratch
#define OPEN_SCRATCH
typedef ulong u64;
#else
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__ inline
#define GLOBAL
#define LOCAL
#define GROUP blockIdx.x
#define GROUPS gridDim.x
#define LANE threadIdx.x
#define LANES blockDim.x
#define BARRIER __syncthreads()
#define WITH_SCRATCH
#define OPEN_SCRATCH extern __shared__ ACC scratch[]
typedef unsigned long long u64;
#endif

// LOAD and STORE convert to and from ACC. `narrowed` rounds a value to T.
#if defined(__OPENCL_VERSION__) && defined(TYPE_f16)
#define LOAD(cells, i) vload_half(i, cells)
#define STORE(cells, i, value) vstore_half_rte((float)(value), i, cells)
ACC narrowed(ACC value) {
    ushort cell;
    STORE((half *)&cell, 0, value);
    return LOAD((half *)&cell, 0);
}
#elif defined(__OPENCL_VERSION__) && defined(TYPE_bf16)
ushort to_bf16(float value) {
    const uint bits = as_uint(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#define LOAD(cells, i) as_float((uint)(cells)[i] << 16)
#define STORE(cells, i, value) (cells)[i] = to_bf16(value)
ACC narrowed(ACC value) { return as_float((uint)to_bf16(value) << 16); }
#else
#define LOAD(cells, i) (ACC)(cells)[i]
#define STORE(cells, i, value) (cells)[i] = (T)(value)
FUNCTION ACC narrowed(ACC value) { return (ACC)(T)value; }
#endif

// Below every logit, yet finite, so that it may be subtracted from itself.
#define LOWEST ((ACC)-1e30f)

// Gives every lane the sum, or else the largest, of the group's values.
FUNCTION ACC fold(ACC value, bool adds, LOCAL ACC *scratch) {
    scratch[LANE] = value;
    BARRIER;
    for (u64 width = LANES; width > 1; width = (width + 1) / 2) {
        const u64 other = LANE + (width + 1) / 2;
        if (other < width) scratch[LANE] = adds ? scratch[LANE] + scratch[other] : fmax(scratch[LANE], scratch[other]);
        BARRIER;
    }
    value = scratch[0];
    BARRIER;
    return value;
}
#define SUM(value) fold(value, true, scratch)
#define MAX(value) fold(value, false, scratch)

// This lane's share of a line of `size` elements.
#define EACH(i) for (u64 i = LANE; i < size; i += LANES)
