// The halving tree is right for the block sizes that it requires.
extern "C" __global__ void reduce(const float *in, float *out, unsigned size) {
    extern __shared__ float lanes[];
    const size_t lane = threadIdx.x, i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    lanes[lane] = i < size ? in[i] : 0;
    __syncthreads();
    for (size_t gap = blockDim.x / 2; gap > 0; gap /= 2) {
        if (lane < gap) lanes[lane] += lanes[lane + gap];
        __syncthreads();
    }
    if (lane == 0) out[blockIdx.x] = lanes[0];
}
