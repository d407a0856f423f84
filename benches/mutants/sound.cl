// Sound kernels with a group for each row. Each paragraph is mutated by itself.
#define ARGS global const float *in, global float *out, local float *cells, uint size
#define IDS const uint lane = get_local_id(0), width = get_local_size(0), row = get_group_id(0)

kernel void sum(ARGS) { IDS;
    global const float *line = in + row * size;
    const uint fours = size / 4;
    float own = 0.0f;
    for (uint i = lane; i < fours; i += width) {
        const float4 four = vload4(i, line);
        own += (four.x + four.y) + (four.z + four.w);
    }
    for (uint i = fours * 4 + lane; i < size; i += width) own += line[i];
    cells[lane] = own;
    for (uint left = width; left > 1; left = (left + 1) / 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint other = lane + (left + 1) / 2;
        if (other < left) cells[lane] += cells[other];
    }
    if (lane == 0) out[row] = cells[0];
}

kernel void absmax(ARGS) { IDS;
    const uint run = (size + width - 1) / width, begin = lane * run, end = min(begin + run, size);
    float own = 0.0f;
    for (uint i = begin; i < end; i += 1) own = fmax(own, fabs(in[row * size + i]));
    cells[lane] = own;
    for (uint gap = 1; gap < width; gap *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane % (gap * 2) == 0 && lane + gap < width) cells[lane] = fmax(cells[lane], cells[lane + gap]);
    }
    if (lane == 0) out[row] = cells[0];
}

kernel void var(ARGS) { IDS;
    global const float *line = in + row * size;
    float mean = 0.0f, squares = 0.0f;
    cells[lane] = 0.0f;
    for (uint i = lane; i < size; i += width) cells[lane] += line[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0; i < width; i += 1) mean += cells[i];
    mean /= size;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < size; i += width) squares += (line[i] - mean) * (line[i] - mean);
    cells[lane] = squares;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane > 0) return;
    for (uint i = 1; i < width; i += 1) squares += cells[i];
    out[row] = squares / size;
}

kernel void softmax(ARGS) { IDS;
    const uint first = row * size;
    float top = -INFINITY, total = 0.0f;
    for (uint i = lane; i < size; i += width) top = fmax(top, in[first + i]);
    cells[lane] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0; i < min(width, size); i += 1) top = fmax(top, cells[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < size; i += width) total += exp(in[first + i] - top);
    cells[lane] = total;
    for (uint left = width; left > 1; left -= left / 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < left / 2) cells[lane] += cells[left - 1 - lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < size; i += width) out[first + i] = exp(in[first + i] - top) / cells[0];
}

kernel void cumsum(ARGS) { IDS;
    float carry = 0.0f;
    for (uint tile = 0; tile < size; tile += width) {
        const uint at = tile + lane;
        float own = 0.0f;
        if (at < size) own = in[row * size + at];
        cells[lane] = own;
        for (uint gap = 1; gap < width; gap *= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (lane >= gap) own += cells[lane - gap];
            barrier(CLK_LOCAL_MEM_FENCE);
            cells[lane] = own;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (at < size) out[row * size + at] = carry + own;
        carry += cells[width - 1];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
