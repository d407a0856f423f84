// Sound kernels with a block of whole warps for each row. Each paragraph is mutated by itself.
typedef unsigned uint;
typedef unsigned short ushort;
#define ARGS const float *in, float *out, uint size
#define IDS const uint lane = threadIdx.x, width = blockDim.x, row = blockIdx.x; extern __shared__ float cells[]
#define ALL 0xffffffffu
#define INFINITY __int_as_float(0x7f800000)

extern "C" __global__ void mean(ARGS) { IDS;
    float own = 0.0f;
    for (uint i = lane; i < size; i += width) own += in[row * size + i];
    for (uint gap = 16; gap > 0; gap /= 2) own += __shfl_down_sync(ALL, own, gap);
    if (lane % 32 == 0) cells[lane / 32] = own;
    __syncthreads();
    if (lane >= 32) return;
    own = 0.0f;
    if (lane < width / 32) own = cells[lane];
    for (uint gap = 16; gap > 0; gap /= 2) own += __shfl_down_sync(ALL, own, gap);
    if (lane == 0) out[row] = own / size;
}

extern "C" __global__ void maximum(ARGS) { IDS;
    const float *line = in + row * size;
    float own = -INFINITY;
    for (uint i = lane; i < size; i += width * 2) {
        own = fmaxf(own, line[i]);
        if (i + width < size) own = fmaxf(own, line[i + width]);
    }
    cells[lane] = own;
    for (uint left = width; left > 1; left = (left + 1) / 2) {
        __syncthreads();
        const uint other = lane + (left + 1) / 2;
        if (other < left) cells[lane] = fmaxf(cells[lane], cells[other]);
    }
    if (lane == 0) out[row] = cells[0];
}

extern "C" __global__ void rms_norm(ARGS) { IDS;
    const uint first = row * size;
    float squares = 0.0f;
    for (uint i = lane; i < size; i += width) squares += in[first + i] * in[first + i];
    for (uint gap = 1; gap < 32; gap *= 2) squares += __shfl_xor_sync(ALL, squares, gap);
    if (lane % 32 == 0) cells[lane / 32] = squares;
    __syncthreads();
    squares = 0.0f;
    for (uint warp = 0; warp * 32 < width; warp += 1) squares += cells[warp];
    const float scale = rsqrtf(squares / size + 1e-5f);
    for (uint i = lane; i < size; i += width) out[first + i] = in[first + i] * scale;
}

extern "C" __global__ void logsumexp(ARGS) { IDS;
    const float *line = in + row * size;
    float top = -INFINITY, total = 0.0f;
    for (uint i = lane % 32; i < size; i += 32) top = fmaxf(top, line[i]);
    for (uint gap = 16; gap > 0; gap /= 2) top = fmaxf(top, __shfl_xor_sync(ALL, top, gap));
    for (uint i = lane; i < size; i += width) total += expf(line[i] - top);
    cells[lane] = total;
    __syncthreads();
    if (lane > 0) return;
    for (uint i = 1; i < width; i += 1) total += cells[i];
    out[row] = top + logf(total);
}

extern "C" __global__ void cumsum(ARGS) { IDS;
    const uint warp = lane / 32;
    float carry = 0.0f;
    for (uint tile = 0; tile < size; tile += width) {
        const uint at = tile + lane;
        float own = 0.0f;
        if (at < size) own = in[row * size + at];
        for (uint gap = 1; gap < 32; gap *= 2) {
            const float other = __shfl_up_sync(ALL, own, gap);
            if (lane % 32 >= gap) own += other;
        }
        if (lane % 32 == 31) cells[warp] = own;
        __syncthreads();
        for (uint i = 0; i < width / 32; i += 1) {
            if (i == warp && at < size) out[row * size + at] = carry + own;
            carry += cells[i];
        }
        __syncthreads();
    }
}
