// opencl/unmasked: mismatch for u64 sum, size 2147483393, wg 256.
// run.sh builds and runs this. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *source = R"kernel(
// ---- The kernel starts here; edit it in place. ----
#line 1 "unmasked.cl"
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

kernel void unmasked(volatile global ulong *out, local ulong *lanes, ulong size) {
    lanes[get_local_id(0)] = (ulong)get_global_id(0) + 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        ulong total = 0;
        for (size_t k = 0; k < get_local_size(0); k++) total += lanes[k];
        if (get_group_id(0) == 0) {
            // Take back what the padding of the last group adds, and no more than that.
            const ulong end = min((ulong)get_global_size(0), size + get_local_size(0));
            const ulong padding = end - size;
            if (end > size) total -= padding * size + padding * (padding + 1) / 2;
        }
        atom_add(out + get_group_id(0) % 64, total); // 64 cells keep the groups from queueing on one
    }
}
// ---- The kernel ends here. ----
)kernel";

static cl_platform_id platform; static cl_device_id device; static cl_context context;
static cl_command_queue queue; static cl_kernel kernels[1]; static cl_int error;
#define CHECK(call, status) do { int e = (call); if (e) printf("line %d: error %d\n", __LINE__, e), exit(status); } while (0)
#define JUDGE(right, ...) do { if (!runs || (!hits && !(right))) printf(__VA_ARGS__); wrong |= !(right); } while (0)
typedef unsigned long long u64;
static int runs, hits, wrong, used;

// `count` values of `width` bytes, between guards that must stay as they are. All of it starts as `poison`.
enum { READ_ONLY, WRITABLE, UNWRITTEN };
typedef struct { const char *name; u64 kind, width, start, end, bytes; char *sent, *got; cl_mem whole, part; } buffer;
static buffer buffers[1];
static buffer *allocate(const char *name, int kind, u64 width, u64 lead, u64 count, u64 guard, u64 poison) {
    buffer *b = &buffers[used++];
    b->name = name, b->kind = kind, b->width = width, b->start = 1024 + lead * width;
    b->end = b->start + count * width, b->bytes = b->end + guard * width;
    if (!(b->sent = (char *)realloc(b->sent, 2 * b->bytes))) puts("The host is out of memory."), exit(2);
    for (u64 at = 0; at + width <= b->bytes; at += width) memcpy(b->sent + at, &poison, width);
    return b->got = b->sent + b->bytes, b;
}
static void put(buffer *b, u64 i, u64 bits) { memcpy(b->sent + b->start + i * b->width, &bits, b->width); }
static u64 result(buffer *b, u64 i) { u64 x = 0; memcpy(&x, b->got + b->start + i * b->width, b->width); return x; }
static void upload(void) {
    for (buffer *b = buffers; b < buffers + used; b++) {
        b->whole = clCreateBuffer(context, CL_MEM_READ_WRITE, b->bytes, NULL, &error); CHECK(error, 2);
        CHECK(clEnqueueWriteBuffer(queue, b->whole, CL_TRUE, 0, b->bytes, b->sent, 0, NULL, NULL), 2);
        cl_buffer_region region = {1024, b->bytes - 1024};
        b->part = clCreateSubBuffer(b->whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error); CHECK(error, 2);
    }
}
static void finish(int check) {
    for (buffer *b = buffers; used; b++, used--) {
        if (check) CHECK(clEnqueueReadBuffer(queue, b->whole, CL_TRUE, 0, b->bytes, b->got, 0, NULL, NULL), 2);
        clReleaseMemObject(b->part), clReleaseMemObject(b->whole);
        for (u64 at = 0; check && at < b->bytes; at++)
            if (b->got[at] != b->sent[at] && (b->kind == READ_ONLY || at < b->start || at >= b->end)) {
                JUDGE(0, "expected byte %lld of `%s` to stay %d, actual %d\n", (long long)(at - b->start), b->name, b->sent[at], b->got[at]);
                break; }
    }
}

typedef struct { buffer *b; size_t bytes; const u64 *value; } arg;
#define BUFFER(b, skip) {b, skip, NULL}
#define LOCAL(bytes) {NULL, bytes, NULL}
#define VALUE(bytes, ...) {NULL, bytes, (u64[]){__VA_ARGS__}}
static void launch(cl_kernel k, int dimensions, size_t *global, size_t *local, int count, arg *a) {
    cl_event event; cl_int status = 0;
    for (int i = 0; i < count; i++, a++)
        CHECK(a->b ? clSetKernelArg(k, i, sizeof(cl_mem), &a->b->part) : clSetKernelArg(k, i, a->bytes, a->value), 2);
    CHECK(clEnqueueNDRangeKernel(queue, k, dimensions, NULL, global, local, 0, NULL, &event), 2);
    error = clFinish(queue), clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    CHECK(status < 0 ? status : error, 2); clReleaseEvent(event);
}
static cl_kernel build(const char *name, const char *options) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &error); static char log[1 << 20];
    if ((error = clBuildProgram(program, 1, &device, options, NULL, NULL)))
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL), printf("build: error %d\n%s\n", error, log), exit(2);
    cl_kernel kernel = clCreateKernel(program, name, &error); CHECK(error, 2); return kernel;
}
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
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &error); CHECK(error, 2);
    queue = clCreateCommandQueue(context, device, 0, &error); CHECK(error, 2);
}

static void run_case(void) {
    buffer *out = allocate("out", WRITABLE, 8, 0, 64, 32, 0xa5a5a5a5a5a5a5a5);
    for (u64 i = 0; i < 64; i++) put(out, i, 0);
    upload();
    launch(kernels[0], 1, (size_t[]){2147483648}, (size_t[]){256}, 3, (arg[]){BUFFER(out, 0), LOCAL(2048), VALUE(8, 0x7fffff01)});
    finish(1);
    uint64_t actual = (uint64_t)0;
    for (u64 i = 0; i < 64; i++) { uint64_t x = (uint64_t)result(out, i);
        actual += (u64)x; }
    JUDGE((u64)actual == 2305842462679137921, "expected 2305842462679137921, actual %llu\n", (u64)actual);
}

int main(void) {
    setbuf(stdout, NULL), open_device(getenv("REPRO_DEVICE") ? getenv("REPRO_DEVICE") : "NVIDIA CUDA: NVIDIA H200");
    kernels[0] = build("unmasked", "-cl-kernel-arg-info");
    for (time_t start = time(NULL); runs < 10 && time(NULL) - start < 30; runs++) wrong = 0, run_case(), hits += wrong;
    return printf("The fault showed in %d of %d runs.\n", hits, runs), hits > 0;
}

