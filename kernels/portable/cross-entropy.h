// The loss of each row of logits against its label, scaled, and the row's logsumexp.
#include "dialect.h"

KERNEL cross_entropy(GLOBAL const T *in, GLOBAL const int *labels, GLOBAL ACC *losses, GLOBAL ACC *logsumexps,
                     u64 size, float scale WITH_SCRATCH) {
    OPEN_SCRATCH;
    GLOBAL const T *x = in + GROUP * size;
    ACC top = LOWEST, sum = 0;
    EACH(i) top = fmax(top, LOAD(x, i));
    top = MAX(top);
    EACH(i) sum += exp(LOAD(x, i) - top);
    const ACC logsumexp = top + log(SUM(sum));
    if (LANE == 0) {
        losses[GROUP] = scale * (logsumexp - LOAD(x, labels[GROUP]));
        logsumexps[GROUP] = logsumexp;
    }
}
