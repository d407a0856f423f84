// opencl/census: mismatch for u64 sum, size 4295639296, wg auto.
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

// Memory full of a value that spoils a result, with a guard of it in front.
void *poisoned(size_t bytes, uint64_t poison) {
	char *host = malloc(bytes + 1032);
	check(!host, "allocate");
	for (size_t at = 0; at < bytes + 1024; at += 8) memcpy(host + at, &poison, 8);
	return host + 1024;
}

cl_mem upload(void *host, size_t bytes) {
	cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes + 1024, (char *)host - 1024, NULL);
	check(!buffer, "upload");
	cl_buffer_region region = {1024, bytes};
	cl_mem part = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
	check(!part, "skip the guard");
	clReleaseMemObject(buffer);
	return part;
}

int main(int argc, char **argv) {
	check(!choose_device(argc > 1 ? argv[1] : ""), "find the device");
	context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	queue = clCreateCommandQueue(context, device, 0, NULL);
	cl_kernel kernel = build("census", "-cl-kernel-arg-info");

	uint64_t *out = poisoned(768, 0xa5a5a5a5a5a5a5a5);
	for (size_t i = 0; i < 64; i++) out[i] = 0;
	cl_mem d_out = upload(out, 768);

	clSetKernelArg(kernel, 0, sizeof d_out, &d_out);
	uint64_t arg1 = 0x1000a4100;
	clSetKernelArg(kernel, 1, sizeof arg1, &arg1);
	size_t global[] = {4295639296}, *local = NULL;
	check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, global, local, 0, NULL, NULL), "launch");

	check(clEnqueueReadBuffer(queue, d_out, CL_TRUE, 0, 512, out, 0, NULL, NULL), "read");
	size_t at = 0;
	uint64_t actual = 0;
	for (size_t i = 0; i < 64; i++) {
		uint64_t partial = out[at + i];
		actual += (uint64_t)partial;
	}
	if (actual != 0x800a41351245a080) {
		printf("out[%zu]: expected %llu, actual %llu\n", at, (unsigned long long)0x800a41351245a080, (unsigned long long)actual);
		return 1;
	}

	return 0;
}
