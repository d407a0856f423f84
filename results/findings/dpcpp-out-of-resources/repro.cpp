// lib/sycl: resource-error CL_OUT_OF_RESOURCES for f64 max, size 125000, wg 64 (group=0 opt=0 poison=nan).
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

	double *in = (double *)poisoned(1002304, 0x7ff8000000000002);
	for (size_t i = 0; i < 125000; i++) in[i] = 1.0;
	Call<double> call{};
	call.x = (double *)in + 0;
	call.size = 125000;
	call.wg = 64;
	call.guard = 288;
	call.extent = call.size;
	call.params["group"] = 0;
	call.params["opt"] = 0;
	double out[] = {(double)Library::template reduce<Op::max>(call)};
	double actual = out[0];
	if (actual != 1.0) {
		printf("expected 1, actual %.17g\n", actual);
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
		return 1;
	}
}
