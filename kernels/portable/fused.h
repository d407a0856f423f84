// Every fused operator in three spellings. The build defines OP_<op> as well.
#include "dialect.h"

#if defined(OP_logsumexp) || defined(OP_softmax) || defined(OP_log_softmax)
#define EXPONENTIATES
#elif defined(OP_var) || defined(OP_sample_var) || defined(OP_layer_norm)
#define CENTRES
#endif
#if defined(OP_softmax) || defined(OP_log_softmax) || defined(OP_rms_norm) || defined(OP_layer_norm)
#define ELEMENTWISE
#endif
#ifdef OP_sample_var
#define DIVISOR(count) ((ACC)(count) - 1)
#else
#define DIVISOR(count) (ACC)(count)
#endif
#ifdef EXPONENTIATES
#define WEIGHTED(value, i) (value)
#else
#define WEIGHTED(value, i) ((value) * LOAD(weight, i) + (bias ? LOAD(bias, i) : 0))
#endif
#define PARAMETERS GLOBAL const T *in, GLOBAL T *out, GLOBAL const T *weight, GLOBAL const T *bias, float eps

// The textbook's passes, by a group for each row, with divisions.
KERNEL in_passes(PARAMETERS, GLOBAL ACC *means, GLOBAL ACC *rstds, u64 rows, u64 size, u64 pitch WITH_SCRATCH) {
    OPEN_SCRATCH;
    for (u64 row = GROUP; row < rows; row += GROUPS) {
        GLOBAL const T *x = in + row * pitch;
        ACC centre = 0, sum = 0;
#if defined(EXPONENTIATES)
        centre = LOWEST;
        EACH(i) centre = fmax(centre, LOAD(x, i));
        centre = MAX(centre);
        EACH(i) sum += exp(LOAD(x, i) - centre);
#elif defined(OP_absmax)
        EACH(i) centre = fmax(centre, fabs(LOAD(x, i)));
        centre = MAX(centre);
#else
#if defined(CENTRES) || defined(OP_mean)
        EACH(i) centre += LOAD(x, i);
        centre = SUM(centre) / size;
#endif
        EACH(i) sum += (LOAD(x, i) - centre) * (LOAD(x, i) - centre);
#endif
        sum = SUM(sum);
#if defined(OP_softmax)
        EACH(i) STORE(out, row * pitch + i, exp(LOAD(x, i) - centre) / sum);
#elif defined(OP_log_softmax)
        EACH(i) STORE(out, row * pitch + i, LOAD(x, i) - centre - log(sum));
#elif defined(ELEMENTWISE)
        const ACC deviation = sqrt(sum / size + eps);
        EACH(i) STORE(out, row * pitch + i, WEIGHTED((LOAD(x, i) - centre) / deviation, i));
        if (means && LANE == 0) means[row] = centre, rstds[row] = 1 / deviation;
#elif defined(OP_logsumexp)
        if (LANE == 0) STORE(out, row, centre + log(sum));
#elif defined(OP_norm)
        if (LANE == 0) STORE(out, row, sqrt(sum));
#elif defined(CENTRES)
        if (LANE == 0) STORE(out, row, sum / DIVISOR(size));
#else
        if (LANE == 0) STORE(out, row, centre);
#endif
    }
}

// One pass with running statistics, which the group then merges; with exp2 and reciprocals.
KERNEL online(PARAMETERS, u64 rows, u64 size WITH_SCRATCH) {
    OPEN_SCRATCH;
    const ACC log2e = 1 / log((ACC)2), share = 1 / (ACC)size;
    for (u64 row = GROUP; row < rows; row += GROUPS) {
        GLOBAL const T *x = in + row * size;
        ACC own = 0, sum = 0, centre = 0;
#if defined(EXPONENTIATES)
        own = LOWEST;
        EACH(i) {
            const ACC top = fmax(own, LOAD(x, i));
            sum = sum * exp2((own - top) * log2e) + exp2(LOAD(x, i) * log2e - top * log2e);
            own = top;
        }
        centre = MAX(own);
        sum = SUM(sum * exp2((own - centre) * log2e));
#elif defined(CENTRES)
        u64 count = 0;
        EACH(i) {
            const ACC away = LOAD(x, i) - own;
            own += away / ++count;
            sum += away * (LOAD(x, i) - own);
        }
        centre = SUM(own * count) * share;
        sum = SUM(sum + count * (own - centre) * (own - centre));
#elif defined(OP_norm)
        // As BLAS does, so that no square overflows.
        EACH(i) {
            const ACC size_of = fabs(LOAD(x, i));
            if (size_of > own) sum = 1 + sum * (own / size_of) * (own / size_of), own = size_of;
            else if (size_of > 0) sum += (size_of / own) * (size_of / own);
        }
        centre = MAX(own);
        sum = SUM(own > 0 ? sum * (own / centre) * (own / centre) : 0);
#elif defined(OP_absmax)
        EACH(i) own = fmax(own, LOAD(x, i)), sum = fmin(sum, LOAD(x, i));
        centre = MAX(fmax(own, -sum));
#elif defined(OP_mean)
        EACH(i) own += LOAD(x, i) * share;
        centre = SUM(own);
#else
        EACH(i) sum = fma(LOAD(x, i), LOAD(x, i), sum);
        sum = SUM(sum);
#endif
#if defined(OP_softmax)
        EACH(i) STORE(out, row * size + i, exp2((LOAD(x, i) - centre) * log2e) * (1 / sum));
#elif defined(OP_log_softmax)
        EACH(i) STORE(out, row * size + i, LOAD(x, i) - (centre + log2(sum) / log2e));
#elif defined(ELEMENTWISE)
        const ACC rstd = rsqrt(sum * share + eps);
        EACH(i) STORE(out, row * size + i, WEIGHTED(LOAD(x, i) * rstd - centre * rstd, i));
#elif defined(OP_logsumexp)
        if (LANE == 0) STORE(out, row, centre + log2(sum) / log2e);
#elif defined(OP_norm)
        if (LANE == 0) STORE(out, row, centre * sqrt(sum));
#elif defined(CENTRES)
        if (LANE == 0) STORE(out, row, sum * (1 / DIVISOR(size)));
#else
        if (LANE == 0) STORE(out, row, centre);
#endif
    }
}

// A work-item for each line of an axis. It divides each term, and rounds to T before the weight.
KERNEL serial(PARAMETERS, u64 rows, u64 size, u64 inner) {
    for (u64 line = (u64)GROUP * LANES + LANE; line < rows * inner; line += (u64)GROUPS * LANES) {
        const u64 first = line / inner * size * inner + line % inner;
#define ALONG(i) for (u64 i = 0; i < size; i++)
#define X(i) LOAD(in, first + (i) * inner)
        ACC centre = 0, sum = 0;
#if defined(EXPONENTIATES)
        centre = LOWEST;
        ALONG(i) centre = X(i) > centre ? X(i) : centre;
        ALONG(i) sum += exp(X(size - 1 - i) - centre);
        centre += log(sum);
#elif defined(OP_absmax)
        ALONG(i) centre = fabs(X(i)) > centre ? fabs(X(i)) : centre;
#elif defined(OP_norm)
        ALONG(i) centre = hypot(centre, X(i));
#else
#if defined(CENTRES) || defined(OP_mean)
        ALONG(i) centre += X(i) / size;
#endif
        ALONG(i) sum += (X(i) - centre) * (X(i) - centre) / DIVISOR(size);
#endif
#if defined(OP_softmax)
        ALONG(i) STORE(out, first + i * inner, exp(X(i) - centre));
#elif defined(OP_log_softmax)
        ALONG(i) STORE(out, first + i * inner, X(i) - centre);
#elif defined(ELEMENTWISE)
        ALONG(i) STORE(out, first + i * inner, WEIGHTED(narrowed((X(i) - centre) * (1 / sqrt(sum + eps))), i));
#elif defined(CENTRES)
        STORE(out, line, sum);
#else
        STORE(out, line, centre);
#endif
    }
}
