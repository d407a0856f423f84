// A block takes its ticket with no fence after its partial sum, so the last block may read a stale one.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, volatile unsigned *partials,
                                  unsigned *tickets, unsigned size) {
    __shared__ unsigned total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < size) atomicAdd(&total, in[i]);
    __syncthreads();
    if (threadIdx.x > 0) return;
    partials[blockIdx.x] = total;
#ifdef MENDED
    __threadfence();
#endif
    if (atomicAdd(tickets, 1) + 1 < gridDim.x) return;
    unsigned all = 0;
    for (unsigned block = 0; block < gridDim.x; block++) all += partials[block];
    *out = all;
}
