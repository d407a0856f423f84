#ifndef FOLDFUZZ_HPP
#define FOLDFUZZ_HPP
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>
#ifdef __CUDACC__
#define FOLDFUZZ_ANYWHERE __host__ __device__
#else
#define FOLDFUZZ_ANYWHERE
#endif

namespace foldfuzz {
using u64 = unsigned long long;
enum class Op { sum, product, min, max, bit_and, bit_or, bit_xor, argmin, argmax, count, dot, sumsq,
                mean, absmax, norm, var, sample_var, logsumexp, softmax, log_softmax, rms_norm, layer_norm, reference };
template <class...> struct Types {};

// 16-bit floats as their bits, which convert to and from float. Cast a pointer to get a library's own type.
template <int fraction> struct Short {
    static constexpr int bias = (1 << (14 - fraction)) - 1, infinite = (2 * bias + 1) << fraction;
    std::uint16_t bits;
    Short() = default;
    FOLDFUZZ_ANYWHERE Short(float value) {
        const int exponent = ilogbf(fminf(fmaxf(fabsf(value), ldexpf(1, 1 - bias)), ldexpf(1, bias)));
        const float rounded = ((exponent + bias - 1) << fraction) + rintf(ldexpf(fabsf(value), fraction - exponent));
        bits = value != value ? 0x7fff : int(fminf(rounded, infinite)) | (copysignf(1, value) < 0) << 15;
    }
    FOLDFUZZ_ANYWHERE operator float() const {
        const int size = bits & 0x7fff, exponent = size >> fraction, rest = size % (1 << fraction);
        const float value = size > infinite ? NAN : size == infinite ? INFINITY
                          : ldexpf(rest + (exponent ? 1 << fraction : 0), (exponent ? exponent : 1) - bias - fraction);
        return bits >> 15 ? -value : value;
    }
};
using f16 = Short<10>;
using bf16 = Short<7>;
template <class T> constexpr bool is_short = std::is_same<T, f16>::value || std::is_same<T, bf16>::value;

// `x` and, for dot, `y` hold `extent` elements: `size`, unless there are lines. Their allocations have `lead` elements of poison
// before them and `guard` after. `wg` is 0 for a library that takes no group size.
template <class T> struct Call {
    T *x, *y;
    size_t size, wg, lead, guard;
    std::map<std::string, long long> params;
    std::vector<u64> formula;
    // Element i of the line r * inner + j is at r * pitch + i * step + j; of segment r, at offsets[r] + i.
    size_t rows = 1, inner = 1, pitch = size, step = 1, extent = size;
    const std::int64_t *offsets = nullptr;
    T start{};
    // For a fused operator, as far as the target `takes` them. There is a label for each line.
    const T *weight = nullptr, *bias = nullptr;
    const std::int64_t *label = nullptr;
    double eps = 0;
    size_t allocated() const { return lead + extent + guard; }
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
    using L = std::numeric_limits<std::conditional_t<is_short<T>, float, T>>;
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
    if (type == "f16" || type == "bf16") return type == "f16" ? f16(float(value)).bits : bf16(float(value)).bits;
    return type == "f32" ? bits_of(float(value)) : type == "f64" ? bits_of(double(value)) : u64(value);
}
// What `reduce` returned, as `count` values of the result's type.
template <class R, class V> std::vector<R> results_as(const std::vector<V> &values, size_t count) {
    if (values.size() != count)
        throw Error("results", "the adapter returned " + std::to_string(values.size()) + " results for " + std::to_string(count));
    return std::vector<R>(values.begin(), values.end());
}
template <class R, class V> std::vector<R> results_as(V value, size_t count) { return results_as<R>(std::vector<V>{value}, count); }
// Whether this is the device that was asked for.
inline bool is_wanted(const std::string &platform, const std::string &device) {
    const char *wanted = getenv("FOLDFUZZ_DEVICE");
    return !wanted || (platform + ": " + device).find(wanted) != std::string::npos;
}
// The word of a handshake that names the library in reports.
inline std::string version(const std::string &library, int major, int minor, int patch) {
    return " version=" + library + "-" + std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch);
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
    size_t bytes;
    template <class T> Buffer(const Call<T> &call, T *operand) : bytes(call.allocated() * sizeof(T)) {
        cl_int status;
        memory = clCreateBuffer(opencl().context, CL_MEM_USE_HOST_PTR, bytes + !bytes, operand - call.lead, &status);
        if (status) throw Refused("the adapter cannot allocate its input: error " + std::to_string(status));
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() {
        // A device with memory of its own works on a copy, and only mapping brings back the guards.
        void *mapped = clEnqueueMapBuffer(opencl().queue, memory, CL_TRUE, CL_MAP_READ, 0, bytes + !bytes, 0, nullptr, nullptr, nullptr);
        if (mapped) clEnqueueUnmapMemObject(opencl().queue, memory, mapped, 0, nullptr, nullptr);
        clFinish(opencl().queue), clReleaseMemObject(memory);
    }
};
#endif

#ifdef __CUDACC__
inline void check(cudaError_t status) {
    if (status) throw Error(cudaGetErrorName(status), cudaGetErrorString(status));
}
// Device memory of an exact size, so that a sanitizer sees a stray access.
template <class T> struct Cells {
    T *at = nullptr;
    size_t count;
    explicit Cells(size_t count, const T *from = nullptr) : count(count) {
        const cudaError_t status = count ? cudaMalloc(&at, count * sizeof(T)) : cudaSuccess;
        // That is no call of the library's. Taking the error keeps it from the next case.
        if (status == cudaErrorMemoryAllocation) cudaGetLastError(), throw Refused("the adapter cannot allocate its buffers");
        check(status);
        if (count && from) check(cudaMemcpy(at, from, count * sizeof(T), cudaMemcpyHostToDevice));
    }
    Cells(const Cells &) = delete;
    ~Cells() { cudaFree(at); }
    // Makes a result that is never written show.
    void poison() { if (count) check(cudaMemset(at, 0x5b, count * sizeof(T))); }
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
// An operand on the device. Its guards are copied back afterwards, so that a write past either end is seen.
template <class T> struct OnDevice {
    const Call<T> &call; T *host; size_t sent;
    Cells<T> cells; Cells<u64> formula; Cells<T> whole;
    Element<T> element;
    T *at;
    // With `in_memory` false a long input exists only as `element`, and `at` must not be used.
    OnDevice(const Call<T> &call, T *host, bool in_memory = true)
        : call(call), host(host), sent(call.formula.empty() ? call.extent : PERIOD),
          cells(call.lead + sent + call.guard, host - call.lead), formula(call.formula.size(), call.formula.data()),
          whole(formula.count && in_memory ? call.allocated() : 0),
          element{cells.at + call.lead, formula.at, formula.count}, at((whole.count ? whole.at : cells.at) + call.lead) {
        if (!whole.count) return;
        check(cudaMemcpy(whole.at, cells.at, call.lead * sizeof(T), cudaMemcpyDeviceToDevice));
        check(cudaMemcpy(at + call.size, host + sent, call.guard * sizeof(T), cudaMemcpyHostToDevice));
        spell_out<<<4096, 256>>>(element, at, call.size), check(cudaGetLastError());
    }
    ~OnDevice() {
        if (call.lead) cudaMemcpy(host - call.lead, at - call.lead, call.lead * sizeof(T), cudaMemcpyDeviceToHost);
        if (call.guard) cudaMemcpy(host + sent, at + (whole.count ? call.size : sent), call.guard * sizeof(T), cudaMemcpyDeviceToHost);
    }
};
#endif

} // namespace foldfuzz
#endif
