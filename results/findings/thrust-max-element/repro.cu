// lib/thrust: crash SIGABRT for u8 argmax, size 2146132480, wg auto (remove=0).
// Start it with run.sh.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library_call.cu"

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

	uint8_t *in = (uint8_t *)poisoned(2146132736, 0xffffffffffffffff);
	for (size_t i = 0; i < 2146132480; i++) in[i] = 1;
	Call<uint8_t> call{};
	call.x = (uint8_t *)in + 0;
	call.size = 2146132480;
	call.guard = 256;
	call.extent = call.size;
	call.params["remove"] = 0;
	int64_t index[] = {(int64_t)Library::template reduce<Op::argmax>(call)};
	uint64_t at = index[0];
	if (!(at == 0)) {
		printf("expected position 0, actual %lld\n", (long long)at);
		return 1;
	}

	return 0;
}
} // namespace foldfuzz::repro

// The `main` of library_call.cu calls this.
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
