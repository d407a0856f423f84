// vulkan/subgroup: mismatch for f32 sum, size 9, wg 9 (steps=1 subgroup=4).
// Start it with run.sh.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ERRORS_ARE_FAULTS 0
#define VALIDATES 0
#include "vulkan_host.h"

const uint32_t kernel_code[] =
#include <kernel.inc>
;

// Memory full of a value that spoils a result.
void *poisoned(size_t bytes, uint64_t poison) {
	char *host = malloc(bytes + 8);
	check(!host, "allocate");
	for (size_t at = 0; at < bytes; at += 8) memcpy(host + at, &poison, 8);
	return host;
}

int main(int argc, char **argv) {
	open_device(argc > 1 ? argv[1] : "");
	Shader kernel = {
		kernel_code, sizeof kernel_code, "main",
		.width = 9, .subgroup = 4, .pushed_bytes = 4,
		.binding_count = 2, .bindings = (Binding[]){{0, STORAGE}, {1, STORAGE}},
		// The number, the bytes and the bits of each.
		.constant_count = 1, .constants = (Constant[]){{0, 4, 9}},
	};
	build(&kernel);

	float *in = poisoned(436, 0x7f5a5a587f5a5a58);
	float in_values[] = {
		1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f, 1.0f,
		1.0f,
	};
	memcpy(in, in_values, sizeof in_values);
	Buffer d_in = upload(in, 0, 436);
	float *out = poisoned(260, 0x7f5a5a5a7f5a5a5a);
	Buffer d_out = upload(out, 0, 260);

	*(uint32_t *)(pushed + 0) = 9; // size
	dispatch(&kernel, (Buffer[]){d_in, d_out}, 1, 1, 1);

	memcpy(out, d_out.start, 4);
	size_t at = 0;
	double actual = out[at];
	if (actual != 9.0) {
		printf("out[%zu]: expected %.17g, actual %.17g\n", at, 9.0, actual);
		return 1;
	}

	return 0;
}
