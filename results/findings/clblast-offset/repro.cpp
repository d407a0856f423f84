// lib/clblast: mismatch for f32 argmin, size 1, wg auto (offset=1).
// run.sh builds and runs this. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast.h>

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

#ifdef CL_VERSION_1_2
inline void check(cl_int status) {
    if (status) throw Error(std::to_string(status), "an OpenCL call returned " + std::to_string(status));
}
struct OpenCl { cl_device_id device; cl_context context; cl_command_queue queue; };
inline OpenCl &opencl() {
    static OpenCl open = [] {
        const char *ordinal = getenv("FOLDFUZZ_ORDINAL");
        cl_platform_id platforms[64] = {}; cl_device_id devices[64], chosen = nullptr; cl_uint count; cl_int status;
        clGetPlatformIDs(63, platforms, nullptr);
        for (cl_platform_id *p = platforms; *p; p++)
            for (cl_uint d = 0; d < 64 && !clGetDeviceIDs(*p, CL_DEVICE_TYPE_ALL, 64, devices, &count) && d < count; d++) {
                char platform[1024] = "", name[1024] = "";
                clGetPlatformInfo(*p, CL_PLATFORM_NAME, sizeof platform, platform, nullptr);
                clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, nullptr);
                if (is_wanted(platform, name) && (!chosen || (ordinal && int(d) == atoi(ordinal)))) chosen = devices[d];
            }
        if (!chosen) throw Unsupported("the adapter does not see the OpenCL device");
        cl_context context = clCreateContext(nullptr, 1, &chosen, nullptr, nullptr, &status); check(status);
        cl_command_queue queue = clCreateCommandQueue(context, chosen, 0, &status); check(status);
        return OpenCl{chosen, context, queue};
    }();
    return open;
}
// An operand's whole allocation as a buffer; the input starts `call.lead` elements into it.
struct Buffer {
    cl_mem memory;
    template <class T> Buffer(const Call<T> &call, T *operand) {
        cl_int status; size_t bytes = call.allocated() * sizeof(T);
        memory = clCreateBuffer(opencl().context, CL_MEM_USE_HOST_PTR, bytes + !bytes, operand - call.lead, &status);
        check(status);
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() { clFinish(opencl().queue), clReleaseMemObject(memory); }
};
#endif

} // namespace foldfuzz
#endif

// ---- The library is called here; edit it in place. ----
using foldfuzz::Op;

struct ClBlast {
    template <Op op, class T> static auto reduce(const foldfuzz::Call<T> &call) {
        using Result = std::conditional_t<op == Op::argmin || op == Op::argmax, cl_uint, T>;
        cl_command_queue *queue = &foldfuzz::opencl().queue;
        // The result starts as poison, and has room for a value of either type.
        alignas(128) T cell[1];
        memset(cell, 0xa5, sizeof cell);
        foldfuzz::Buffer x(call, call.x), out(foldfuzz::Call<T>{cell, nullptr, 1}, cell);
        clblast::StatusCode status;
        if constexpr (op == Op::sum) status = clblast::Sum<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::argmin) status = clblast::Min<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::argmax) status = clblast::Max<T>(call.size, out.memory, 0, x.memory, call.lead, 1, queue);
        if constexpr (op == Op::dot) {
            foldfuzz::Buffer y(call, call.y);
            status = clblast::Dot<T>(call.size, out.memory, 0, x.memory, call.lead, 1, y.memory, call.lead, 1, queue);
        }
        foldfuzz::check(cl_int(status));
        Result result;
        foldfuzz::check(clEnqueueReadBuffer(*queue, out.memory, CL_TRUE, 0, sizeof result, &result, 0, nullptr, nullptr));
        return result;
    }
};

int main() {
    // CLBlast passes sizes to its kernels as int.
    return foldfuzz::serve<ClBlast, foldfuzz::Types<float, double>, Op::sum, Op::argmin, Op::argmax, Op::dot>("max_size=2000000000");
}

// ---- The case. ----
#include <math.h>
#include <time.h>
#define JUDGE(right, ...) do { if (!runs || (!hits && !(right))) printf(__VA_ARGS__); wrong |= !(right); } while (0)
namespace foldfuzz {
static u64 f32(float x) { u64 bits = 0; memcpy(&bits, &x, sizeof x); return bits; }
static double from_f32(u64 bits) { float x; memcpy(&x, &bits, sizeof x); return x; }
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
    setenv("FOLDFUZZ_DEVICE", getenv("REPRO_DEVICE") ? getenv("REPRO_DEVICE") : "Portable Computing Language: ", 1);
    for (time_t start = time(NULL); runs < 10 && time(NULL) - start < 30; runs++) try {
        int wrong = 0;
        buffer in_cells(4, 1, 1, 64, f32(-2.902408e38f)), *in = &in_cells;
        const u64 in_0[] = {f32(-1.0f)};
        for (u64 i = 0; i < 1; i++) put(in, i, in_0[i]);
        buffer index_cells(8, 0, 1, 0, 0xa5a5a5a5a5a5a5a5), *index = &index_cells;
        Call<float> call{(float *)in->first, nullptr, /* size */ 1, /* wg */ 0, 1, 64, {}};
        put(index, 0, bits_as("i64", Library::template reduce<Op::argmin>(call)));
        u64 best = -1; double x = 0, y = 0;
        for (u64 i = 0; i < 1; i++) { u64 at = (long long)(int64_t)result(index, i);
            if (at >= 1 && result(index, i) == 0xa5a5a5a5a5a5a5a5) { best = at; break; } /* never written */
            if (at < 1) x = from_f32(initial(in, at)), y = best < 1 ? from_f32(initial(in, best)) : x; else continue;
            if (best >= 1 || x < y || (x == y && at < best)) best = at; }
        if (best < 1) x = from_f32(initial(in, best)), y = from_f32(initial(in, 0));
        JUDGE(best < 1 && x == y, "expected position 0 or that of an equal element, actual %lld\n", (long long)best);
        hits += wrong;
    } catch (const Unsupported &error) {
        return printf("Cannot tell: %s.\n", error.what()), 2;
    } catch (const std::exception &error) {
        return printf("The library failed: %s\n", error.what()), 2;
    }
    return printf("The fault showed in %d of %d runs.\n", hits, runs), hits > 0;
}
} // namespace foldfuzz
