#include "fold.h"

// An idle work-item holds the identity at position ULONG_MAX, which loses every tie.
bool beats(ACC a, ulong a_at, ACC b, ulong b_at) {
#ifdef OP_argmin
    return a < b || (a == b && a_at < b_at);
#else
    return a > b || (a == b && a_at < b_at);
#endif
}
