// A runtime may choose a group of more work-items than its local memory has cells for. Where the build
// defines ROOM, `lanes` has that many at most.
#ifndef GET
#define GET(cells, i) (cells)[i]
#define PUT(cells, i, value) ((cells)[i] = (value))
#define CELL ACC
#endif
#if defined(ROOM) && ROOM < 8192
#define CROWDED
#endif

// Puts each work-item's value in a cell, in order, and gives the number of cells. Neighbours take turns
// at one if they must. A barrier must follow.
size_t gather(ACC value, local CELL *lanes, size_t lane, size_t width) {
#ifdef CROWDED
    const size_t turns = (width + ROOM - 1) / ROOM;
    for (size_t turn = 0; turn < turns; turn++) {
        if (turn > 0) barrier(CLK_LOCAL_MEM_FENCE);
        if (lane % turns == turn) PUT(lanes, lane / turns, turn > 0 ? combine(GET(lanes, lane / turns), value) : value);
    }
    return (width + turns - 1) / turns;
#else
    PUT(lanes, lane, value);
    return width;
#endif
}
#define GATHER(value) gather(value, lanes, get_local_id(0), get_local_size(0))
