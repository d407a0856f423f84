// Dispatches rows.comp for each "size wg rows" line of its input, in one command buffer with barriers
// between them, and with nothing made or checked. Prints the seconds that this took.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { VALIDATES, ERRORS_ARE_FAULTS = 0, MOST = 1 << 22 };
#include "../src/repro/templates/vulkan_host.h"

static const u32 code[] =
#include "rows.inc"
    ;

int main(int count, char **words) {
    open_device(words[count - 1]);
    static struct { u32 size, wg, rows; } launches[MOST];
    static Shader shaders[1025];
    static float zeros[MOST];
    Buffer buffers[] = {upload(zeros, 0, sizeof zeros), upload(zeros, 0, sizeof zeros)};
    Binding bindings[] = {{0, STORAGE}, {1, STORAGE}};
    u32 total = 0, wg = 0;
    for (; total < MOST && scanf("%u %u %u", &launches[total].size, &wg, &launches[total].rows) == 3; total++) {
        if (shaders[launches[total].wg = wg].pipeline) continue;
        shaders[wg] = (Shader){code, sizeof code, "main", wg, subgroups[1], 0, 4, 2, 1, bindings, &(Constant){0, 4, wg}};
        build(&shaders[wg]);
        dispatch(&shaders[wg], buffers, 1, 1, 1);
    }

    Handle descriptors, set, pool, commands;
    struct { HEAD; u32 flags, sets, count; In sizes; } room = {33, 0, 0, 1, 1, (u32[]){STORAGE, 2}};
    check(vkCreateDescriptorPool(device, &room, 0, &descriptors), "make room for the bindings");
    struct { HEAD; Handle pool; u32 count; In layouts; } sets = {34, 0, descriptors, 1, &shaders[wg].set_layout};
    check(vkAllocateDescriptorSets(device, &sets, &set), "allocate the bindings");
    for (u32 n = 0; n < 2; n++) {
        struct { HEAD; Handle set; u32 number, element, count, kind; In images, buffers, views; }
            write = {35, 0, set, n, 0, 1, STORAGE, 0, &buffers[n]};
        vkUpdateDescriptorSets(device, 1, &write, 0, 0);
    }
    struct { HEAD; u32 flags, family; } pooling = {39, 0, 0, family};
    check(vkCreateCommandPool(device, &pooling, 0, &pool), "make room for commands");
    struct { HEAD; Handle pool; u32 level, count; } allocation = {40, 0, pool, 0, 1};
    struct { HEAD; u32 flags; In inherited; } beginning = {42};
    struct { HEAD; u32 earlier, later; } barrier = {46, 0, 0x40, 0x60};
    struct { HEAD; u32 wait_count; In waits, stages; u32 count; In commands; u32 signal_count; In signals; } submission = {4, .count = 1, &commands};

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    check(vkAllocateCommandBuffers(device, &allocation, &commands) || vkBeginCommandBuffer(commands, &beginning), "record commands");
    vkCmdBindDescriptorSets(commands, 1, shaders[wg].layout, 0, 1, &set, 0, 0);
    for (u32 n = 0; n < total; n++) {
        const Shader *own = &shaders[launches[n].wg];
        if (n == 0 || launches[n].wg != launches[n - 1].wg) vkCmdBindPipeline(commands, 1, own->pipeline);
        vkCmdPushConstants(commands, own->layout, COMPUTE, 0, 4, &launches[n].size);
        vkCmdDispatch(commands, launches[n].rows, 1, 1);
        vkCmdPipelineBarrier(commands, 0x800, 0x800, 0, 1, &barrier, 0, 0, 0, 0);
    }
    check(vkEndCommandBuffer(commands) || vkQueueSubmit(queue, 1, &submission, 0) || vkQueueWaitIdle(queue), "run the shaders");
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}
