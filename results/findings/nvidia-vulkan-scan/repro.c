// gen/vulkan-rows: mismatch for u32 sum, size 2, wg 3, rows 1 (subgroup=32).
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
		.width = 3, .subgroup = 32, .pushed_bytes = 8,
		.binding_count = 2, .bindings = (Binding[]){{0, STORAGE}, {1, STORAGE}},
		// The number, the bytes and the bits of each.
		.constant_count = 1, .constants = (Constant[]){{0, 4, 3}},
	};
	build(&kernel);

	uint32_t *in = poisoned(312, 0xa5a5a5a7a5a5a5a7);
	uint32_t in_values[] = {1, 1};
	memcpy(in, in_values, sizeof in_values);
	Buffer d_in = upload(in, 0, 312);
	uint32_t *out = poisoned(260, 0xa5a5a5a5a5a5a5a5);
	out[0] = 0;
	Buffer d_out = upload(out, 0, 260);

	*(int32_t *)(pushed + 0) = 2; // size
	*(int32_t *)(pushed + 4) = 0; // never
	dispatch(&kernel, (Buffer[]){d_in, d_out}, 1, 1, 1);

	memcpy(out, d_out.start, 4);
	size_t at = 0;
	uint32_t actual = out[at];
	if (actual != 2) {
		printf("out[%zu]: expected %llu, actual %llu\n", at, (unsigned long long)2, (unsigned long long)actual);
		return 1;
	}

	return 0;
}
