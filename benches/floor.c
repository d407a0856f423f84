// Launches the kernel in argv[1] for each "size wg rows" line of its input, in batches, with nothing made
// or checked, on the platform named argv[2]. Prints the seconds that this took.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { LONGEST = 1 << 24, MOST_SHAPES = 1 << 22, BATCH = 256 };
static cl_uint shapes[MOST_SHAPES][2];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    cl_uint count = 0, platforms = 0;
    while (count < MOST_SHAPES && scanf("%u %u %*u", &shapes[count][0], &shapes[count][1]) == 2) count++;
    cl_platform_id all[16];
    cl_device_id device = NULL;
    clGetPlatformIDs(16, all, &platforms);
    for (cl_uint i = 0; argc == 3 && i < platforms; i++) {
        char name[256];
        clGetPlatformInfo(all[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (!strcmp(name, argv[2])) clGetDeviceIDs(all[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    }
    if (!device) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, (const char **)&argv[1], NULL, NULL);
    if (clBuildProgram(program, 1, &device, "-DT=float", NULL, NULL)) return 1;
    cl_kernel kernel = clCreateKernel(program, "tree", NULL);
    for (cl_uint arg = 0; arg < 2; arg++) {
        cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, LONGEST * 4, NULL, NULL);
        clSetKernelArg(kernel, arg, sizeof buffer, &buffer);
    }
    double start = 0;
    for (cl_uint i = 0; i < count; i++) {
        const size_t wg = shapes[i][1], items = (shapes[i][0] + wg - 1) / wg * wg;
        clSetKernelArg(kernel, 2, wg * 4, NULL);
        clSetKernelArg(kernel, 3, 4, &shapes[i][0]);
        if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &wg, 0, NULL, NULL)) return 1;
        if (i % BATCH == 0) clFinish(queue);
        if (i == 0) start = now();  // The first launch may compile.
    }
    if (clFinish(queue)) return 1;
    printf("%f\n", now() - start);
}
