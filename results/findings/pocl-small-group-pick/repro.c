// opencl/all-reduce: crash SIGABRT for i32 min, size 0, wg 1, rows 0 (steps=1).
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
	cl_kernel kernel = build("all_reduce", "-DT=int -DACC=int -DRESULT=int -DTYPE_i32 -DACC_i32 -DRESULT_i32 -DOP_min -cl-kernel-arg-info");

	int32_t *in = poisoned(272, 0x8000000280000002);
	cl_mem d_in = upload(in, 272);
	int32_t *out = poisoned(256, 0x8000000080000000);
	cl_mem d_out = upload(out, 256);

	clSetKernelArg(kernel, 0, sizeof d_in, &d_in);
	clSetKernelArg(kernel, 1, sizeof d_out, &d_out);
	clSetKernelArg(kernel, 2, 4, NULL);
	uint64_t arg3 = 0;
	clSetKernelArg(kernel, 3, sizeof arg3, &arg3);
	uint64_t arg4 = 0;
	clSetKernelArg(kernel, 4, sizeof arg4, &arg4);
	size_t global[] = {1}, local[] = {1};
	check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, global, local, 0, NULL, NULL), "launch");

	return 0;
}
