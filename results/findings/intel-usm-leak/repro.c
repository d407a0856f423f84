// probe/soak: leak host-memory for chain, 121000 launches (memory=usm).
// Start it with run.sh.
#include <CL/cl_ext.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

cl_kernel kernel;
cl_device_id device;
cl_context context;
cl_command_queue queue;

void check(int error, const char *step) {
	if (!error) return;
	printf("Cannot %s: error %d.\n", step, error);
	exit(2);
}

#define USM(name) ((name##_fn)extension(#name))
void *extension(const char *name) {
	cl_platform_id platform;
	clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
	void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
	check(!function, "find the device's USM");
	return function;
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

char *allocate(size_t bytes) {
	cl_int error;
	char *buffer = USM(clDeviceMemAllocINTEL)(context, device, NULL, bytes, 0, &error);
	check(error, "allocate");
	return buffer;
}

long in_use(void) {
	#ifdef __GLIBC__
	malloc_trim(0); // The heap that a compiler freed would hide a leak until it is used up.
	#endif
	long resident, shared;
	FILE *file = fopen("/proc/self/statm", "r");
	check(!file || fscanf(file, "%*d %ld %ld", &resident, &shared) != 2, "read statm");
	fclose(file);
	return (resident - shared) * sysconf(_SC_PAGESIZE);
}

int main(int argc, char **argv) {
	check(!choose_device(argc > 1 ? argv[1] : ""), "find the device");
	context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	queue = clCreateCommandQueue(context, device, 0, NULL);
	kernel = build("probe", "");

	long done = 0, counted = 0, marks[5];
	char *buffer = allocate(4096);
	check(USM(clEnqueueMemcpyINTEL)(queue, CL_TRUE, buffer, &counted, 8, 0, NULL, NULL), "write");
	cl_event last = NULL, event;
	// The first quarter is warm-up. The queue is drained often, so that no backlog builds up.
	for (int mark = 0; mark < 5; mark++) {
		for (; done < 121000L * (4 + 3 * mark) / 16; done++) {
			size_t one = 1;
			USM(clSetKernelArgMemPointerINTEL)(kernel, 0, buffer);
			check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, last != NULL, last ? &last : NULL, &event), "launch");
			if (last) check(clReleaseEvent(last), "release an event");
			last = event;
			if (done % 100 == 99) check(clFinish(queue), "finish");
		}
		check(clFinish(queue), "finish");
		marks[mark] = in_use();
		printf("after %ld launches: %+ld bytes\n", done, marks[mark] - marks[0]);
	}
	check(USM(clEnqueueMemcpyINTEL)(queue, CL_TRUE, &counted, buffer, 8, 0, NULL, NULL), "read");
	printf("the launches counted to %ld\n", counted);
	if (counted != done) return 1;
	// A leak is large, and grows in every interval.
	long growth = marks[4] - marks[0];
	for (int mark = 1; mark < 5; mark++) {
		if (10 * (marks[mark] - marks[mark - 1]) < growth) return 0;
	}
	return growth >= 1048576;
}
