// The last warp folds 64 cells through a volatile pointer, as was safe before Volta.
__device__ void fold_warp(volatile float *cells, unsigned lane) {
#pragma unroll
    for (unsigned gap = 32; gap > 0; gap /= 2) {
#ifdef MENDED
        const float sum = cells[lane] + cells[lane + gap];
        __syncwarp();
        cells[lane] = sum;
        __syncwarp();
#else
        cells[lane] += cells[lane + gap];
#endif
    }
}

extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float cells[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + lane;
    cells[lane] = i < size ? in[i] : 0;
    __syncthreads();
    for (unsigned gap = blockDim.x / 2; gap > 32; gap /= 2) {
        if (lane < gap) cells[lane] += cells[lane + gap];
        __syncthreads();
    }
    if (lane < 32) fold_warp(cells, lane);
    if (lane == 0) out[blockIdx.x] = cells[0];
}
