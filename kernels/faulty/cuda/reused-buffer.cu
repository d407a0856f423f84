// Two block sums share their cells, and a warp may begin the second while another still reads the first.
__device__ int block_sum(int value) {
    __shared__ int totals[32];
    for (int gap = 16; gap > 0; gap /= 2) value += __shfl_xor_sync(0xffffffff, value, gap);
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = value;
    __syncthreads();
    int total = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++) total += totals[warp];
#ifdef MENDED
    __syncthreads();
#endif
    return total;
}

extern "C" __global__ void reduce(const int *in, int *out, unsigned size) {
    const size_t i = 2 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x);
    const int even = block_sum(i < size ? in[i] : 0);
    const int odd = block_sum(i + 1 < size ? in[i + 1] : 0);
    if (threadIdx.x == 0) out[blockIdx.x] = even + odd;
}
