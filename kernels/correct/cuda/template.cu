// The type and the block size are template arguments, and the last warp synchronises by itself.
template <typename T, unsigned BLOCK>
__global__ void reduce(const T *in, T *out, unsigned size) {
    __shared__ T lanes[BLOCK];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * BLOCK + lane;
    lanes[lane] = i < size ? in[i] : T(0);
    __syncthreads();
    for (unsigned gap = BLOCK / 2; gap >= 32; gap /= 2) {
        if (lane < gap) lanes[lane] += lanes[lane + gap];
        __syncthreads();
    }
    if (lane >= 32) return;
    T total = lanes[lane];
    for (unsigned gap = 16; gap > 0; gap /= 2) total += __shfl_xor_sync(0xffffffffu, total, gap);
    if (lane == 0) out[blockIdx.x] = total;
}
