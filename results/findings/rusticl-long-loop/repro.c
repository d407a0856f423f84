// opencl/computed: mismatch for u64 sum, size 65536, wg 1 (steps=65537).
// Start it with run.sh.
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cl_device_id device;
cl_context context;
cl_command_queue queue;

void check(int error, const char *step) {
	if (!error) return;
	printf("Cannot %s: error %d.\n", step, error);
	exit(2);
}

int choose_device(const char *wanted) {
	cl_platform_id platforms[16] = {0};
	clGetPlatformIDs(15, platforms, NULL);
	for (int p = 0; platforms[p]; p++) {
		cl_device_id devices[64] = {0};
		clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 63, devices, NULL);
		for (int d = 0; (device = devices[d]); d++) {
			char name[999] = "";
			clGetPlatformInfo(platforms[p], CL_PLATFORM_NAME, 400, name, NULL);
			strcat(name, ": ");
			clGetDeviceInfo(device, CL_DEVICE_NAME, 500, strchr(name, 0), NULL);
			if (strstr(name, wanted)) return fprintf(stderr, "On %s\n", name);
		}
	}
	return 0;
}

cl_kernel build(const char *name, const char *options) {
	static char text[1 << 23];
	FILE *file = fopen("kernel.cl", "r");
	check(!file || !fread(text, 1, sizeof text, file), "read kernel.cl");
	cl_program program = clCreateProgramWithSource(context, 1, (const char *[]){text}, NULL, NULL);
	if (clBuildProgram(program, 1, &device, options, NULL, NULL)) {
		clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL);
		puts(text);
		check(1, "build");
	}
	return clCreateKernel(program, name, NULL);
}

// Memory full of a value that spoils a result.
void *poisoned(size_t bytes, uint64_t poison) {
	char *host = malloc(bytes + 8);
	check(!host, "allocate");
	for (size_t at = 0; at < bytes; at += 8) memcpy(host + at, &poison, 8);
	return host;
}

cl_mem upload(void *host, size_t bytes) {
	cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, host, NULL);
	check(!buffer, "upload");
	return buffer;
}

int main(int argc, char **argv) {
	check(!choose_device(argc > 1 ? argv[1] : ""), "find the device");
	context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	queue = clCreateCommandQueue(context, device, 0, NULL);
	cl_kernel kernel = build("computed", "-cl-kernel-arg-info");

	uint64_t *out = poisoned(264, 0xa5a5a5a5a5a5a5a5);
	cl_mem d_out = upload(out, 264);

	clSetKernelArg(kernel, 0, sizeof d_out, &d_out);
	clSetKernelArg(kernel, 1, 8, NULL);
	uint64_t arg2 = 65536;
	clSetKernelArg(kernel, 2, sizeof arg2, &arg2);
	size_t global[] = {1}, local[] = {1};
	check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, global, local, 0, NULL, NULL), "launch");

	check(clEnqueueReadBuffer(queue, d_out, CL_TRUE, 0, 8, out, 0, NULL, NULL), "read");
	uint64_t actual = out[0];
	if (actual != 0x80008000) {
		printf("expected 2147516416, actual %llu\n", (unsigned long long)actual);
		return 1;
	}

	return 0;
}
