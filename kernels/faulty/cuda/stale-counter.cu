// The ticket counter is never reset, so only the first launch finds its last block.
__device__ unsigned tickets = 0;

extern "C" __global__ void reduce(const unsigned *in, unsigned *out, volatile unsigned *partials,
                                  unsigned size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x;
    unsigned total = 0;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < size;
         i += size_t(gridDim.x) * blockDim.x)
        total += in[i];
    lanes[lane] = total;
    __syncthreads();
    for (size_t width = blockDim.x; width > 1; width = (width + 1) / 2) {
        const size_t other = lane + (width + 1) / 2;
        if (other < width) lanes[lane] += lanes[other];
        __syncthreads();
    }
    if (lane != 0) return;
    partials[blockIdx.x] = lanes[0];
    __threadfence();
    if (atomicAdd(&tickets, 1u) != gridDim.x - 1) return;
    __threadfence();
    total = 0;
    for (unsigned k = 0; k < gridDim.x; k++) total += partials[k];
    *out = total;
#ifdef MENDED
    tickets = 0;
#endif
}
