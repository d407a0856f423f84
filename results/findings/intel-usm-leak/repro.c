// probe/soak: leak host-memory for chain, 123000 launches (memory=usm).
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
#define TRY(call) CHECK(call, 2)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef char *memory;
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
static void *extension(const char *name) {
    void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
    if (!function) printf("The device has no %s.\n", name), exit(2);
    return function;
}
#define USM(type, name, ...) ((type (*)(__VA_ARGS__))extension(#name))
static memory allocate(u64 bytes) {
    memory m = USM(memory, clDeviceMemAllocINTEL, void *, void *, void *, size_t, cl_uint, cl_int *)(context, device, 0, bytes, 0, &error);
    TRY(error ? error : !m); return m;
}
#define COPY(to, from, n) USM(cl_int, clEnqueueMemcpyINTEL, void *, cl_bool, void *, void *, size_t, cl_uint, void *, void *)(queue, 1, to, from, n, 0, 0, 0)
#define PUT(m, at, bytes, host) COPY(m + at, host, bytes)
#define GET(m, at, bytes, host) COPY(host, m + at, bytes)
#define BIND(kernel, m) USM(cl_int, clSetKernelArgMemPointerINTEL, void *, cl_uint, void *)(kernel, 0, m)
#define RELEASE(m) USM(cl_int, clMemBlockingFreeINTEL, void *, void *)(context, m)
static cl_kernel build(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &error); CHECK(error, 2);
    CHECK(clBuildProgram(program, 1, &device, NULL, NULL, NULL), 2);
    cl_kernel kernel; CHECK(clCreateKernelsInProgram(program, 1, &kernel, NULL), 2); return kernel;
}

static long long in_use(void) {
#ifdef __GLIBC__
    malloc_trim(0); // The heap that a compiler freed would hide a leak until it is used up.
#endif
    long long resident, shared; FILE *file = fopen("/proc/self/statm", "r");
    CHECK(!file || fscanf(file, "%*lld %lld %lld", &resident, &shared) != 2, 2);
    return fclose(file), (resident - shared) * sysconf(_SC_PAGESIZE);
}
static void launch(memory m) {
    static cl_kernel kernel; size_t one = 1;
    if (!kernel) kernel = build("kernel void bump(global ulong *m) { m[0] += 1; }");
    TRY(BIND(kernel, m));
    static cl_event last; cl_event event;
    TRY(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, last != NULL, last ? &last : NULL, &event));
    if (last) TRY(clReleaseEvent(last));
    last = event;
}
static int shows(void) {
    const u64 launches = 123000;
    u64 done = 0, counted = 0; long long marks[5];
    memory m = allocate(4096); CHECK(PUT(m, 0, 8, &counted), 2);
    // The first quarter is warm-up. The queue is drained often, so that no backlog builds up.
    for (int mark = 0; mark < 5; mark++) {
        for (; done < launches * (4 + 3 * mark) / 16; done++) {
            launch(m);
            if (done % 100 == 99) finish();
        }
        finish(), marks[mark] = in_use();
        printf("after %llu launches: %+lld bytes\n", done, marks[mark] - marks[0]);
    }
    CHECK(GET(m, 0, 8, &counted), 2);
    if (counted != done) return printf("the launches counted to %llu\n", counted), 1;
    long long growth = marks[4] - marks[0]; int steady = 1;
    for (int mark = 1; mark < 5; mark++) steady &= 10 * (marks[mark] - marks[mark - 1]) >= growth;
    return steady && growth >= 1048576;
}

int main(void) {
    setbuf(stdout, NULL), open_device(getenv("REPRO_DEVICE") ? getenv("REPRO_DEVICE") : "Intel(R) OpenCL: Intel(R) Xeon(R) Processor @ 2.60GHz"), open_queue();
    int shown = shows();
    return puts(shown ? "The fault showed." : "The fault did not show."), shown;
}
