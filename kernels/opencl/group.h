#include "fold.h"
#include "room.h"

// Folds one value per work-item into lanes[0]. An odd width keeps its middle lane for the next step.
void fold_group(ACC value, local ACC *lanes, size_t lane, size_t width) {
    width = gather(value, lanes, lane, width);
    barrier(CLK_LOCAL_MEM_FENCE);
    while (width > 1) {
        const size_t kept = (width + 1) / 2;
        if (lane + kept < width) lanes[lane] = combine(lanes[lane], lanes[lane + kept]);
        barrier(CLK_LOCAL_MEM_FENCE);
        width = kept;
    }
}
