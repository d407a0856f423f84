// lib/clblast: mismatch for f32 argmin, size 1, wg auto (offset=1).
// Start it with run.sh.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library_call.cpp"

namespace foldfuzz::repro { // The library's code may use the same names.
void check(int error, const char *step) {
	if (!error) return;
	printf("Cannot %s: error %d.\n", step, error);
	exit(2);
}

// Memory full of a value that spoils a result, with a guard of it in front.
void *poisoned(size_t bytes, uint64_t poison) {
	char *host = (char *)valloc(bytes + 4104);
	check(!host, "allocate");
	for (size_t at = 0; at < bytes + 4096; at += 8) memcpy(host + at, &poison, 8);
	return host + 4096;
}

template <class Library> int run() {

	float *in = (float *)poisoned(264, 0xff5a5a58ff5a5a58);
	float in_values[] = {-1.0f};
	for (size_t i = 0; i < 1; i++) in[1 + i] = in_values[i];
	Call<float> call{};
	call.x = (float *)in + 1;
	call.size = 1;
	call.lead = 1;
	call.guard = 64;
	call.extent = call.size;
	int64_t index[] = {(int64_t)Library::template reduce<Op::argmin>(call)};
	uint64_t at = index[0];
	if (!(at < 1 && in[1 + at] == -1.0)) {
		printf("expected position 0 or that of an equal element, actual %lld\n", (long long)at);
		return 1;
	}

	return 0;
}
} // namespace foldfuzz::repro

// The `main` of library_call.cpp calls this.
template <class Library, class, foldfuzz::Op...> int foldfuzz::serve(const char *) {
	try {
		return repro::run<Library>();
	} catch (const Unsupported &error) {
		printf("Cannot tell: %s.\n", error.what());
		return 2;
	} catch (const std::exception &error) {
		printf("The library failed: %s\n", error.what());
		return 2;
	}
}
