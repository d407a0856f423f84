// lib/sycl: resource-error CL_OUT_OF_RESOURCES for f64 max, size 0, wg 152 (group=0 opt=0).
// run.sh builds and runs this. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
#if __has_include(<sycl/sycl.hpp>)
#include <sycl/sycl.hpp>
#else
#include <CL/sycl.hpp>
#endif
#include <numeric>

// ---- Plain types for the call below. ----
#ifndef FOLDFUZZ_HPP
#define FOLDFUZZ_HPP
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>
#ifdef __CUDACC__
#define FOLDFUZZ_ANYWHERE __host__ __device__
#else
#define FOLDFUZZ_ANYWHERE
#endif

namespace foldfuzz {
using u64 = unsigned long long;
enum class Op { sum, product, min, max, bit_and, bit_or, bit_xor, argmin, argmax, count, dot, sumsq };
template <class...> struct Types {};

// `x` and, for dot, `y` hold `size` elements. Their allocations have `lead` elements of poison
// before them and `guard` after. `wg` is 0 for a library that takes no group size.
template <class T> struct Call {
    T *x, *y;
    size_t size, wg, lead, guard;
    std::map<std::string, long long> params;
    std::vector<u64> formula;
    size_t allocated() const { return lead + size + guard; }
};

// Throw these to decline a case, or for one past a limit that the library states. Any other
// exception is the library's error.
struct Unsupported : std::runtime_error { using runtime_error::runtime_error; };
struct Refused : Unsupported { using Unsupported::Unsupported; };
struct Error : std::runtime_error {
    std::string name;
    Error(std::string name, const std::string &text) : runtime_error(text), name(name) {}
};

template <Op op, class T> T identity() {
    using L = std::numeric_limits<T>;
    if (op == Op::min || op == Op::argmin) return L::has_infinity ? L::infinity() : L::max();
    if (op == Op::max || op == Op::argmax) return L::has_infinity ? T(-L::infinity()) : L::lowest();
    return op == Op::bit_and ? T(-1) : T(op == Op::product);
}
template <Op op> struct Combine {
    template <class T> FOLDFUZZ_ANYWHERE T operator()(T a, T b) const {
        if constexpr (op == Op::min) return b < a ? b : a;
        else if constexpr (op == Op::max) return a < b ? b : a;
        else if constexpr (op == Op::product) return a * b;
        else if constexpr (op == Op::bit_and) return a & b;
        else if constexpr (op == Op::bit_or) return a | b;
        else if constexpr (op == Op::bit_xor) return a ^ b;
        else return a + b;
    }
};

template <class T> u64 bits_of(T value) { u64 bits = 0; memcpy(&bits, &value, sizeof value); return bits; }
// A result's bits as the accumulator's type. A narrow integer is the low bits.
template <class R> u64 bits_as(const std::string &type, R value) {
    return type == "f32" ? bits_of(float(value)) : type == "f64" ? bits_of(double(value)) : u64(value);
}
// Whether this is the device that was asked for.
inline bool is_wanted(const std::string &platform, const std::string &device) {
    const char *wanted = getenv("FOLDFUZZ_DEVICE");
    return !wanted || (platform + ": " + device).find(wanted) != std::string::npos;
}
// `handshake` adds words such as "wg=yes ties=first" to the types and operators.
template <class Library, class Types, Op... ops> int serve(const char *handshake = "");

} // namespace foldfuzz
#endif

// ---- The library is called here; edit it in place. ----
using foldfuzz::Op;

static sycl::queue &queue() {
    static auto *chosen = [] {
        auto rethrow = [](sycl::exception_list errors) { for (auto &error : errors) std::rethrow_exception(error); };
        // Other OpenCL runtimes cannot load what DPC++ compiles, and some abort on trying.
        try {
            for (auto &platform : sycl::platform::get_platforms())
                if (platform.get_info<sycl::info::platform::vendor>().find("Intel") != std::string::npos)
                    for (auto &device : platform.get_devices())
                        if (foldfuzz::is_wanted(platform.get_info<sycl::info::platform::name>(), device.get_info<sycl::info::device::name>()))
                            return new sycl::queue(device, rethrow);
        } catch (const sycl::exception &error) {
            throw foldfuzz::Unsupported(std::string("SYCL cannot open the device: ") + error.what());
        }
        throw foldfuzz::Unsupported("SYCL does not see the device; DPC++ needs one of Intel's OpenCL runtimes");
    }();
    return *chosen;
}

struct Sycl {
    template <Op op, class T> static T reduce(const foldfuzz::Call<T> &call) {
        using Fold = std::conditional_t<op == Op::sum, sycl::plus<T>, std::conditional_t<op == Op::min, sycl::minimum<T>, sycl::maximum<T>>>;
        // First, so that a runtime which SYCL cannot use is unsupported before a buffer fails on it.
        sycl::queue &device = queue();
        const T identity = foldfuzz::identity<op, T>();
        const size_t size = call.size, groups = std::max<size_t>(1, (size + call.wg - 1) / call.wg);
        const bool by_group = call.params.at("group");
        const sycl::nd_range<1> range(groups * call.wg, call.wg);
        std::vector<T> results(by_group ? groups : 1, identity);
        try {
            sycl::buffer<T> in(static_cast<const T *>(call.x), std::max<size_t>(1, call.allocated())), out(results.data(), results.size());
            device.submit([&](sycl::handler &handler) {
                sycl::accessor x(in, handler, sycl::read_only);
                if (by_group) {
                    sycl::accessor partials(out, handler, sycl::write_only);
                    handler.parallel_for(range, [=](sycl::nd_item<1> item) {
                        size_t i = item.get_global_id(0);
                        T result = sycl::reduce_over_group(item.get_group(), i < size ? x[i] : identity, Fold());
                        if (item.get_local_id(0) == 0) partials[item.get_group(0)] = result;
                    });
                } else {
                    handler.parallel_for(range, sycl::reduction(out, handler, Fold()), [=](sycl::nd_item<1> item, auto &result) {
                        if (item.get_global_id(0) < size) result.combine(x[item.get_global_id(0)]);
                    });
                }
            });
            device.wait_and_throw();
        } catch (const sycl::exception &error) {
            // DPC++ has its own limit on a reduction's group, which it states only in this message.
            if (strstr(error.what(), "work group size not bigger than")) throw foldfuzz::Refused(error.what());
            throw;
        }
        return std::accumulate(results.begin(), results.end(), identity, foldfuzz::Combine<op>());
    }
};

int main() { return foldfuzz::serve<Sycl, foldfuzz::Types<float, double, int>, Op::sum, Op::min, Op::max>("wg=yes"); }

// ---- The case. ----
#include <math.h>
#include <time.h>
#define JUDGE(right, ...) do { if (!runs || (!hits && !(right))) printf(__VA_ARGS__); wrong |= !(right); } while (0)
namespace foldfuzz {
static u64 f64(double x) { u64 bits = 0; memcpy(&bits, &x, sizeof x); return bits; }
static double from_f64(u64 bits) { double x; memcpy(&x, &bits, sizeof x); return x; }
// `count` values of `width` bytes, with poison before and after them.
struct buffer {
    u64 width, count, poison; char *whole, *first, *end;
    buffer(u64 width, u64 lead, u64 count, u64 guard, u64 poison) : width(width), count(count), poison(poison) {
        u64 bytes = 4096 + (lead + count + guard) * width;
        if (posix_memalign((void **)&whole, 4096, bytes)) throw Unsupported("the host is out of memory");
        first = whole + 4096 + lead * width, end = whole + bytes;
        for (char *at = whole; at < end; at += width) memcpy(at, &poison, width);
    }
    ~buffer() { free(whole); }
    bool is_guarded() const {
        for (char *at = whole; at < end; at += width)
            if ((at < first || at >= first + count * width) && memcmp(at, &poison, width)) return false;
        return true;
    }
};
static void put(buffer *b, u64 i, u64 bits) { memcpy(b->first + i * b->width, &bits, b->width); }
static u64 result(buffer *b, u64 i) { u64 x = 0; memcpy(&x, b->first + i * b->width, b->width); return x; }
static u64 initial(buffer *b, u64 i) { return result(b, i); }

template <class Library, class, Op...> int serve(const char *) {
    int runs = 0, hits = 0;
    setbuf(stdout, NULL);
    setenv("FOLDFUZZ_DEVICE", getenv("REPRO_DEVICE") ? getenv("REPRO_DEVICE") : "Intel(R) OpenCL: ", 1);
    for (time_t start = time(NULL); runs < 10 && time(NULL) - start < 30; runs++) try {
        int wrong = 0;
        buffer in_cells(8, 0, 0, 640, f64(1.4804531698866126e308)), *in = &in_cells;
        buffer out_cells(8, 0, 1, 0, f64(1.480453169886613e308)), *out = &out_cells;
        Call<double> call{(double *)in->first, nullptr, /* size */ 0, /* wg */ 152, 0, 640, {{"group", 0}, {"opt", 0}}};
        put(out, 0, bits_as("f64", Library::template reduce<Op::max>(call)));
        double actual = -INFINITY;
        for (u64 i = 0; i < 1; i++) { double x = from_f64(result(out, i));
            if (isnan(x) || x > actual || (x == actual && !signbit(x))) actual = x; }
        JUDGE(actual == -INFINITY || actual == -INFINITY, "expected -inf or -inf, actual %.17g\n", actual);
        hits += wrong;
    } catch (const Unsupported &error) {
        return printf("Cannot tell: %s.\n", error.what()), 2;
    } catch (const std::exception &error) {
        return printf("The library failed: %s\n", error.what()), 1;
    }
    return printf("The fault showed in %d of %d runs.\n", hits, runs), hits > 0;
}
} // namespace foldfuzz
