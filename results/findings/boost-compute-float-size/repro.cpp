// lib/boost-compute: mismatch for i32 sum, size 16777217, wg auto.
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

	int32_t *in = (int32_t *)poisoned(67109124, 0xa5a5a5a7a5a5a5a7);
	for (size_t i = 0; i < 16777217; i++) in[i] = 1;
	Call<int32_t> call{};
	call.x = (int32_t *)in + 0;
	call.size = 16777217;
	call.guard = 64;
	call.extent = call.size;
	int32_t out[] = {(int32_t)Library::template reduce<Op::sum>(call)};
	int32_t actual = out[0];
	if (actual != 0x1000001) {
		printf("expected 16777217, actual %lld\n", (long long)actual);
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
