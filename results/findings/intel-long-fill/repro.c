// probe/fill: overrun for clEnqueueSVMMemFill, 4563272704 bytes (memory=svm pattern=1).
// Start it with run.sh.
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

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

char *allocate(size_t bytes) {
	char *buffer = clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0);
	check(!buffer, "allocate");
	return buffer;
}

int main(int argc, char **argv) {
	check(!choose_device(argc > 1 ? argv[1] : ""), "find the device");
	cl_device_svm_capabilities svm = 0;
	clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, NULL);
	check(!svm, "find the device's SVM");
	context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
	queue = clCreateCommandQueue(context, device, 0, NULL);

	enum { CHUNK = 1 << 24, POISON = 0x5a };
	static unsigned char host[CHUNK];
	const unsigned char pattern[] = {0x80};
	const size_t offset = 0, size = 4563272704, bytes = offset + size + 65536;
	char *buffer = allocate(bytes);
	memset(host, POISON, CHUNK);
	for (size_t at = 0; at < bytes; at += CHUNK) {
		check(clEnqueueSVMMemcpy(queue, CL_TRUE, buffer + at, host, MIN(CHUNK, bytes - at), 0, NULL, NULL), "write");
	}

	cl_event event;
	check(clEnqueueSVMMemFill(queue, buffer + offset, pattern, sizeof pattern, size, 0, NULL, &event), "fill");
	check(clWaitForEvents(1, &event), "finish");

	for (size_t at = 0; at < bytes; at++) {
		if (at % CHUNK == 0) check(clEnqueueSVMMemcpy(queue, CL_TRUE, host, buffer + at, MIN(CHUNK, bytes - at), 0, NULL, NULL), "read");
		int expected = at >= offset && at < offset + size ? pattern[at % sizeof pattern] : POISON;
		if (host[at % CHUNK] == expected) continue;
		printf("byte %zu: expected %d, actual %d\n", at, expected, host[at % CHUNK]);
		return 1;
	}
	return 0;
}
