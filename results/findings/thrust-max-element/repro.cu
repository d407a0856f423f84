// lib/thrust: crash SIGABRT for u8 argmax, size 2146132480, wg auto (remove=0).
// run.sh builds and runs this. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
#include <thrust/count.h>
#include <thrust/device_ptr.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/remove.h>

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

#ifdef __CUDACC__
inline void check(cudaError_t status) {
    if (status) throw Error(cudaGetErrorName(status), cudaGetErrorString(status));
}
// Device memory of an exact size, so that a sanitizer sees a stray access.
template <class T> struct Cells {
    T *at = nullptr;
    size_t count;
    explicit Cells(size_t count, const T *from = nullptr) : count(count) {
        if (count) check(cudaMalloc(&at, count * sizeof(T)));
        if (count && from) check(cudaMemcpy(at, from, count * sizeof(T), cudaMemcpyHostToDevice));
    }
    Cells(const Cells &) = delete;
    ~Cells() { cudaFree(at); }
    std::vector<T> read() const {
        std::vector<T> values(count);
        check(cudaGetLastError()), check(cudaMemcpy(values.data(), at, count * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }
};
// Element i of an input. `formula` is a comb (tooth, first, step, count) and then pairs of a
// position and a value, all laid over `cells`, which repeat. With no formula, `cells` is the input.
constexpr u64 PERIOD = 1021;
template <class T> struct Element {
    const T *cells; const u64 *formula; size_t words;
    FOLDFUZZ_ANYWHERE T operator()(u64 i) const {
        if (!words) return cells[i];
        const u64 *f = formula, *bits = nullptr;
        size_t low = 2, high = words / 2;
        while (low < high) { size_t middle = (low + high) / 2; if (f[2 * middle] < i) low = middle + 1; else high = middle; }
        if (low < words / 2 && f[2 * low] == i) bits = f + 2 * low + 1;
        else if (f[3] && i >= f[1] && (i - f[1]) % f[2] == 0 && (i - f[1]) / f[2] < f[3]) bits = f;
        return bits ? *reinterpret_cast<const T *>(bits) : cells[i % PERIOD];
    }
};
template <class T> __global__ void spell_out(Element<T> element, T *to, u64 size) {
    for (u64 i = blockIdx.x * u64(blockDim.x) + threadIdx.x; i < size; i += gridDim.x * u64(blockDim.x)) to[i] = element(i);
}
// An operand on the device. Its guard is copied back afterwards, so that a write past the end is seen.
template <class T> struct OnDevice {
    const Call<T> &call; T *host; size_t sent;
    Cells<T> cells; Cells<u64> formula; Cells<T> whole;
    Element<T> element;
    T *at;
    // With `in_memory` false a long input exists only as `element`, and `at` must not be used.
    OnDevice(const Call<T> &call, T *host, bool in_memory = true)
        : call(call), host(host), sent(call.formula.empty() ? call.size : PERIOD),
          cells(call.lead + sent + call.guard, host - call.lead), formula(call.formula.size(), call.formula.data()),
          whole(formula.count && in_memory ? call.allocated() : 0),
          element{cells.at + call.lead, formula.at, formula.count}, at((whole.count ? whole.at : cells.at) + call.lead) {
        if (!whole.count) return;
        check(cudaMemcpy(whole.at, cells.at, call.lead * sizeof(T), cudaMemcpyDeviceToDevice));
        check(cudaMemcpy(at + call.size, host + sent, call.guard * sizeof(T), cudaMemcpyHostToDevice));
        spell_out<<<4096, 256>>>(element, at, call.size), check(cudaGetLastError());
    }
    ~OnDevice() {
        if (call.guard) cudaMemcpy(host + sent, at + (whole.count ? call.size : sent), call.guard * sizeof(T), cudaMemcpyDeviceToHost);
    }
};
#endif

} // namespace foldfuzz
#endif

// ---- The library is called here; edit it in place. ----
using foldfuzz::Op;

struct Thrust {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        foldfuzz::OnDevice<T> x(call, call.x);
        thrust::device_ptr<T> first(x.at), last = first + call.size;
        if constexpr (op == Op::argmin) return thrust::min_element(first, last) - first;
        else if constexpr (op == Op::argmax) return thrust::max_element(first, last) - first;
        else if constexpr (op == Op::sum) return thrust::reduce(first, last);
        else if constexpr (op != Op::count) return thrust::reduce(first, last, foldfuzz::identity<op, T>(), foldfuzz::Combine<op>());
        else if (call.params.at("remove")) return std::int64_t(thrust::remove(first, last, T(0)) - first);
        else return std::int64_t(call.size - thrust::count(first, last, T(0)));
    }
};

int main() {
    using Types = foldfuzz::Types<float, int, std::uint8_t>;
    return foldfuzz::serve<Thrust, Types, Op::sum, Op::max, Op::argmin, Op::argmax, Op::count>("formulas=yes");
}

// ---- The case. ----
#include <math.h>
#include <time.h>
#define JUDGE(right, ...) do { if (!runs || (!hits && !(right))) printf(__VA_ARGS__); wrong |= !(right); } while (0)
namespace foldfuzz {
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
    for (time_t start = time(NULL); runs < 1 && time(NULL) - start < 43; runs++) try {
        int wrong = 0;
        buffer in_cells(1, 0, 2146132480, 256, 255), *in = &in_cells;
        for (u64 i = 0; i < 2146132480; i++) put(in, i, 1);
        buffer index_cells(8, 0, 1, 0, 0xa5a5a5a5a5a5a5a5), *index = &index_cells;
        Call<uint8_t> call{(uint8_t *)in->first, nullptr, /* size */ 2146132480, /* wg */ 0, 0, 256, {{"remove", 0}}};
        put(index, 0, bits_as("i64", Library::template reduce<Op::argmax>(call)));
        u64 best = -1; uint8_t x = 0, y = 0;
        for (u64 i = 0; i < 1; i++) { u64 at = (long long)(int64_t)result(index, i);
            if (at >= 2146132480 && result(index, i) == 0xa5a5a5a5a5a5a5a5) { best = at; break; } /* never written */
            if (at < 2146132480) x = (uint8_t)initial(in, at), y = best < 2146132480 ? (uint8_t)initial(in, best) : x; else continue;
            if (best >= 2146132480 || x > y || (x == y && at < best)) best = at; }
        JUDGE(best == 0, "expected position 0, actual %lld\n", (long long)best);
        hits += wrong;
    } catch (const Unsupported &error) {
        return printf("Cannot tell: %s.\n", error.what()), 2;
    } catch (const std::exception &error) {
        return printf("The library failed: %s\n", error.what()), 2;
    }
    return printf("The fault showed in %d of %d runs.\n", hits, runs), hits > 0;
}
} // namespace foldfuzz
