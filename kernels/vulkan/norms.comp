#version 450
#define COMBINE (adds ? a + b : max(a, b))
bool adds;
#include "fold.glsl"

layout(binding = 1) writeonly buffer Output { T dst[]; };
layout(binding = 2) readonly buffer Weight { T weight[]; };
layout(binding = 3) readonly buffer Bias { T bias[]; };
layout(binding = 4) uniform Shape { uint rows, size, pitch; float eps; };

#define EACH(i) for (uint i = LANE; i < size; i += LANES)
#define X(i) load(row * pitch + i)
#define SUM(value) (adds = true, fold(value))
#define MAX(value) (adds = false, fold(value))

void main() {
    for (uint row = GROUP; row < rows; row += GROUPS) {
        float centre = 0, sum = 0;
#if defined(OP_softmax) || defined(OP_log_softmax)
        centre = -1e30;
        EACH(i) centre = max(centre, X(i));
        centre = MAX(centre);
        EACH(i) sum += exp(X(i) - centre);
#else
#ifdef OP_layer_norm
        EACH(i) centre += X(i);
        centre = SUM(centre) / size;
#endif
        EACH(i) sum += (X(i) - centre) * (X(i) - centre);
#endif
        sum = SUM(sum);
#if defined(OP_softmax)
        EACH(i) dst[row * pitch + i] = T(exp(X(i) - centre) / sum);
#elif defined(OP_log_softmax)
        EACH(i) dst[row * pitch + i] = T(X(i) - centre - log(sum));
#else
        const float scale = inversesqrt(sum / size + eps);
        EACH(i) dst[row * pitch + i] = T((X(i) - centre) * scale * float(weight[i]) + float(bias[i]));
#endif
    }
}
