// Idle threads leave their cell of the scratch buffer as they found it.
extern "C" __global__ void reduce(const unsigned *in, unsigned *out, unsigned *scratch, unsigned size) {
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
#ifdef MENDED
    scratch[i] = i < size ? in[i] : 0;
#else
    if (i < size) scratch[i] = in[i];
#endif
    __syncthreads();
    if (lane == 0) {
        unsigned total = 0;
        for (size_t k = 0; k < blockDim.x; k++) total += scratch[i + k];
        out[blockIdx.x] = total;
    }
}
