// The kernels that the speed benchmark times. An odd width keeps its middle lane for the next step.
__device__ void finish(float own, float *out) {
    extern __shared__ float sums[];
    sums[threadIdx.x] = own;
    for (unsigned live = blockDim.x; live > 1; live -= live / 2) {
        __syncthreads();
        if (threadIdx.x < live / 2) sums[threadIdx.x] += sums[threadIdx.x + live - live / 2];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

extern "C" __global__ void tree(const float *in, float *out, unsigned size) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    finish(i < size ? in[i] : 0.0f, out);
}

// Bound by memory bandwidth, so it shows any time spent beside the kernel.
extern "C" __global__ void stream(const float *in, float *out, unsigned size) {
    const size_t first = size_t(blockIdx.x) * blockDim.x + threadIdx.x, step = size_t(gridDim.x) * blockDim.x;
    float own = 0.0f;
    for (size_t i = first; i < size / 4; i += step) {
        const float4 four = reinterpret_cast<const float4 *>(in)[i];
        own += (four.x + four.y) + (four.z + four.w);
    }
    for (size_t i = size / 4 * 4 + first; i < size; i += step) own += in[i];
    finish(own, out);
}

// A block for each row. Long rows are read four elements at a time, so they are bound by bandwidth too.
extern "C" __global__ void rows(const float *in, float *out, unsigned size) {
    const float *row = in + size_t(blockIdx.x) * size;
    const unsigned fours = size % 4 ? 0 : size / 4;
    float own = 0.0f;
    for (unsigned i = threadIdx.x; i < fours; i += blockDim.x) {
        const float4 four = reinterpret_cast<const float4 *>(row)[i];
        own += (four.x + four.y) + (four.z + four.w);
    }
    for (unsigned i = 4 * fours + threadIdx.x; i < size; i += blockDim.x) own += row[i];
    finish(own, out);
}

// Gives every thread of the block the sum, or the largest, of their values.
template <bool adds> __device__ float shared_by_all(float own) {
    extern __shared__ float sums[];
    __syncthreads();
    sums[threadIdx.x] = own;
    for (unsigned live = blockDim.x; live > 1; live -= live / 2) {
        __syncthreads();
        if (threadIdx.x >= live / 2) continue;
        const float other = sums[threadIdx.x + live - live / 2];
        sums[threadIdx.x] = adds ? sums[threadIdx.x] + other : fmaxf(sums[threadIdx.x], other);
    }
    __syncthreads();
    return sums[0];
}

extern "C" __global__ void softmax(const float *in, float *out, unsigned size) {
    const size_t first = size_t(blockIdx.x) * size;
    float top = -1e30f, sum = 0.0f;
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) top = fmaxf(top, in[first + i]);
    top = shared_by_all<false>(top);
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) sum += expf(in[first + i] - top);
    sum = shared_by_all<true>(sum);
    for (unsigned i = threadIdx.x; i < size; i += blockDim.x) out[first + i] = expf(in[first + i] - top) / sum;
}
