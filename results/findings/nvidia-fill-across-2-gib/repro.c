// probe/fill: api-error CL_INVALID_COMMAND_QUEUE for clEnqueueFillBuffer, 4098 bytes (memory=buffer pattern=1 offset=2147479551).
// run.sh builds and runs this. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
#define CHECK(call, status) do { int e = (call); if (e) printf("line %d: error %d\n", __LINE__, e), exit(status); } while (0)
#define TRY(call) CHECK(call, 1)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef cl_mem memory;
static cl_platform_id platform; static cl_device_id device; static cl_context context;
static cl_command_queue queue; static cl_int error; static int is_gpu;
static void open_device(const char *wanted) {
    cl_platform_id platforms[64] = {0}; cl_device_id devices[64]; cl_uint count; char name[2048], chosen[2048] = "";
    clGetPlatformIDs(63, platforms, NULL);
    for (cl_platform_id *p = platforms; *p; p++)
        for (cl_uint d = 0; d < 64 && !clGetDeviceIDs(*p, CL_DEVICE_TYPE_ALL, 64, devices, &count) && d < count; d++) {
            clGetPlatformInfo(*p, CL_PLATFORM_NAME, 1000, name, NULL);
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, 1000, strchr(strcat(name, ": "), 0), NULL);
            if (!device || (strstr(name, wanted) && !strstr(chosen, wanted))) platform = *p, device = devices[d], strcpy(chosen, name); }
    if (!device) puts("There is no OpenCL device."), exit(2);
    printf(strstr(chosen, wanted) ? "On %s\n" : "On %s, for want of %s\n", chosen, wanted);
    cl_device_type type; CHECK(clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, NULL), 2);
    is_gpu = (type & CL_DEVICE_TYPE_GPU) && !(type & CL_DEVICE_TYPE_CPU);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &error); CHECK(error, 2);
}
static void open_queue(void) { queue = clCreateCommandQueue(context, device, 0, &error); TRY(error); }
static void finish(void) { TRY(clFinish(queue)); }
static memory allocate(u64 bytes) { memory m = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &error); TRY(error); return m; }
#define PUT(m, at, bytes, host) clEnqueueWriteBuffer(queue, m, CL_TRUE, at, bytes, host, 0, NULL, NULL)
#define GET(m, at, bytes, host) clEnqueueReadBuffer(queue, m, CL_TRUE, at, bytes, host, 0, NULL, NULL)
#define BIND(kernel, m) clSetKernelArg(kernel, 0, sizeof m, &m)
#define RELEASE clReleaseMemObject

enum { CHUNK = 1 << 24, POISON = 0x5a };
static int shows(void) {
    const u64 offset = 2147479551, size = 4098, length = 1, bytes = offset + size + 4096;
    static unsigned char pattern[128], host[CHUNK];
    for (u64 at = 0; at < length; at++) pattern[at] = 0x80 + at;
    memory m = allocate(bytes);
    memset(host, POISON, CHUNK);
    for (u64 at = 0; at < bytes; at += CHUNK) CHECK(PUT(m, at, MIN(CHUNK, bytes - at), host), 2);

    cl_event event; cl_int state = 0;
    TRY(clEnqueueFillBuffer(queue, m, pattern, length, offset, size, 0, NULL, &event));
    finish(), clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL); TRY(state < 0 ? state : 0);

    for (u64 at = 0; at < bytes; at++) {
        if (at % CHUNK == 0) CHECK(GET(m, at, MIN(CHUNK, bytes - at), host), 2);
        int expected = at >= offset && at < offset + size ? pattern[at % length] : POISON;
        if (host[at % CHUNK] != expected) return printf("byte %llu: expected %d, actual %d\n", at, expected, host[at % CHUNK]), 1;
    }
    return 0;
}

int main(void) {
    setbuf(stdout, NULL), open_device(getenv("REPRO_DEVICE") ? getenv("REPRO_DEVICE") : "NVIDIA CUDA: NVIDIA H200"), open_queue();
    int shown = shows();
    return puts(shown ? "The fault showed." : "The fault did not show."), shown;
}
