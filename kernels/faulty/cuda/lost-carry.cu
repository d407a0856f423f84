// The carry holds only the last chunk's total, so the third chunk loses the first.
extern "C" __global__ void scan(const unsigned *in, unsigned *out, size_t size) {
    extern __shared__ unsigned lanes[];
    const size_t lane = threadIdx.x, width = blockDim.x, first = blockIdx.x * size;
    unsigned carry = 0;
    for (size_t chunk = 0; chunk < size; chunk += width) {
        const size_t i = chunk + lane;
        unsigned prefix = i < size ? in[first + i] : 0;
        for (size_t gap = 1;; gap *= 2) {
            lanes[lane] = prefix;
            __syncthreads();
            if (gap >= width) break;
            if (lane >= gap) prefix += lanes[lane - gap];
            __syncthreads();
        }
        if (i < size) out[first + i] = carry + prefix;
#ifdef MENDED
        carry += lanes[width - 1];
#else
        carry = lanes[width - 1];
#endif
        __syncthreads();
    }
}
