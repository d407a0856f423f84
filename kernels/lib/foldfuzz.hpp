// Makes a foldfuzz adapter of a C++17 function. Include it after the library's own headers.
//
//     struct Library {
//         template <foldfuzz::Op op, class T> static T reduce(const foldfuzz::Call<T> &call) {
//             return std::reduce(call.x, call.x + call.size);
//         }
//     };
//     int main() { return foldfuzz::serve<Library, foldfuzz::Types<int, float>, foldfuzz::Op::sum>(); }
//
// For a target with lines or a scan, `reduce` returns a std::vector of all the results.
//
// Reproducers copy this file without its `protocol` part; lines that start with `// ==` mark the parts.

// == calls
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
                mean, absmax, norm, var, sample_var, logsumexp, softmax, log_softmax, rms_norm, layer_norm, reference, abssum };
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

// == opencl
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

// == cuda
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

// == protocol
} // namespace foldfuzz

#include <algorithm>
#include <fcntl.h>
#include <functional>
#include <sstream>
#include <string_view>
#include <sys/mman.h>

namespace foldfuzz {
namespace protocol {
constexpr const char *OPS[] = {"sum", "product", "min", "max", "and", "or", "xor", "argmin", "argmax", "count", "dot", "sumsq",
                               "mean", "absmax", "norm", "var", "sample_var", "logsumexp", "softmax", "log_softmax", "rms_norm", "layer_norm",
                               "reference", "abssum"};

struct Request {
    std::string type, acc, op;
    size_t size, wg, lead, guard, bytes, x, y;
    std::map<std::string, long long> params;
    std::vector<u64> formula;
    // Only a request for lines has these, and then `out` is not 0.
    std::string shape, gives;
    size_t rows, inner, pitch, step, out, count, offsets;
    u64 start;
    size_t weight, bias, label;
    double eps;
};
using Handlers = std::map<std::string, std::function<u64(const Request &, char *)>>;

template <class T> constexpr const char *type_name() {
    static_assert(is_short<T> || (std::is_arithmetic_v<T> && sizeof(T) <= 8), "an adapter's types are integers, bool, f16, bf16, float and double");
    if (is_short<T>) return std::is_same_v<T, f16> ? "f16" : "bf16";
    constexpr const char *integers[2][4] = {{"u8", "u16", "u32", "u64"}, {"i8", "i16", "i32", "i64"}};
    if (std::is_same_v<T, bool>) return "bool";
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? "f32" : "f64";
    return integers[std::is_signed_v<T>][sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

// -DFOLDFUZZ_TYPE={type} -DFOLDFUZZ_OP={op} in a target's options give each reduction its own program.
#define FOLDFUZZ_QUOTE(word) #word
#define FOLDFUZZ_TEXT(macro) std::string_view(FOLDFUZZ_QUOTE(macro))
template <class T, Op op> constexpr bool is_built() {
#if defined(FOLDFUZZ_TYPE) && defined(FOLDFUZZ_OP)
    if (FOLDFUZZ_TEXT(FOLDFUZZ_TYPE) != type_name<T>() || FOLDFUZZ_TEXT(FOLDFUZZ_OP) != OPS[int(op)]) return false;
#endif
    return std::is_integral_v<T> ? op < Op::mean : op != Op::bit_and && op != Op::bit_or && op != Op::bit_xor;
}

template <class R> u64 reply(const Request &r, char *memory, const std::vector<R> &returned) {
    if (!r.out) throw Unsupported("the adapter returns a vector, so its target file needs `shape` or `gives`");
    const size_t width = r.acc == "bool" ? 1 : std::stoi(r.acc.substr(r.acc.find_first_of("1368"))) / 8;
    char *cell = memory + r.out;
    for (R value : results_as<R>(returned, r.count)) {
        const u64 bits = bits_as(r.acc, value);
        memcpy(cell, &bits, width), cell += width;
    }
    return 0;
}
template <class R> u64 reply(const Request &r, char *memory, R value) {
    return r.out ? reply(r, memory, std::vector<R>{value}) : bits_as(r.acc, value);
}

template <class Library, class T, Op op> void add(Handlers &handlers) {
    if constexpr (is_built<T, op>())
        handlers[std::string(type_name<T>()) + OPS[int(op)]] = [](const Request &r, char *memory) {
            Call<T> call{(T *)(memory + r.x), r.y ? (T *)(memory + r.y) : nullptr, r.size, r.wg, r.lead, r.guard, r.params, r.formula};
            if (r.out) {
                call.rows = r.rows, call.inner = r.inner, call.pitch = r.pitch, call.step = r.step;
                call.offsets = r.offsets ? (const std::int64_t *)(memory + r.offsets) : nullptr;
                call.extent = r.offsets ? r.size : r.rows * r.pitch;
                memcpy(&call.start, &r.start, sizeof(T));
                call.weight = r.weight ? (const T *)(memory + r.weight) : nullptr, call.bias = r.bias ? (const T *)(memory + r.bias) : nullptr;
                call.label = r.label ? (const std::int64_t *)(memory + r.label) : nullptr, call.eps = r.eps;
            }
            return reply(r, memory, Library::template reduce<op>(call));
        };
}
template <class Library, class T, Op... ops> void add_type(Handlers &handlers, std::string &names) {
    names += (names.empty() ? "" : ",") + std::string(type_name<T>());
    (add<Library, T, ops>(handlers), ...);
}
template <class Library, Op... ops, class... T> std::string add_types(Types<T...>, Handlers &handlers) {
    std::string names;
    (add_type<Library, T, ops...>(handlers, names), ...);
    return names;
}

inline std::string answer(const Handlers &handlers, const Request &request, char *memory) {
    auto handler = handlers.find(request.type + request.op);
    if (handler == handlers.end()) return "unsupported the adapter has no such type and operator";
    try {
        return "ok " + std::to_string(handler->second(request, memory));
    } catch (const Refused &error) {
        return std::string("refused ") + error.what();
    } catch (const Unsupported &error) {
        return std::string("unsupported ") + error.what();
    } catch (const Error &error) {
        return "error " + error.name + " " + error.what();
    } catch (const std::exception &error) {
        return std::string("error exception ") + error.what();
    }
}

inline int converse(const std::string &handshake, const Handlers &handlers) {
    auto descriptor = [](const char *name) { return getenv(name) ? atoi(getenv(name)) : -1; };
    const int channel = descriptor("FOLDFUZZ_CHANNEL"), shared = descriptor("FOLDFUZZ_MEMORY");
    FILE *in = fdopen(channel, "r"), *out = fdopen(channel, "w");
    if (!out) return fputs("This is an adapter; name it in a foldfuzz target file.\n", stderr), 2;
    fcntl(channel, F_SETFD, FD_CLOEXEC), fcntl(shared, F_SETFD, FD_CLOEXEC);
    auto say = [out](std::string text) {
        std::replace(text.begin(), text.end(), '\n', '\t');
        fflush(stdout), fprintf(out, "%.60000s\n", text.c_str()), fflush(out);
    };
    say(handshake);
    char *line = nullptr, *memory = nullptr;
    size_t room = 0, mapped = 0;
    for (Request r{}; getline(&line, &room, in) > 0;) {
        std::istringstream words(line);
        std::string word;
        if (words >> word && word == "formula") {
            for (u64 number; words >> number;) r.formula.push_back(number);
            continue;
        }
        if (word == "fused") words >> r.weight >> r.bias >> r.label >> r.eps >> word;
        if (word == "lines")
            words >> r.shape >> r.gives >> r.rows >> r.inner >> r.pitch >> r.step >> r.start >> r.out >> r.count >> r.offsets >> word;
        words >> r.type >> r.acc >> r.op >> r.size >> r.wg >> r.lead >> r.guard >> r.bytes >> r.x >> r.y;
        while (words >> word) r.params[word.substr(0, word.find('='))] = std::stoll(word.substr(word.find('=') + 1));
        if (r.bytes != mapped) {
            if (mapped) munmap(memory, mapped);
            memory = (char *)mmap(nullptr, mapped = r.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
            if (memory == MAP_FAILED) return perror("cannot map the input"), 2;
        }
        say(answer(handlers, r, memory));
        r = {};
    }
    return 0;
}
} // namespace protocol

template <class Library, class Types, Op... ops> int serve(const char *handshake) {
    protocol::Handlers handlers;
    std::string types = protocol::add_types<Library, ops...>(Types{}, handlers), names;
    ((names += (names.empty() ? "" : ",") + std::string(protocol::OPS[int(ops)])), ...);
    return protocol::converse("adapter 1 types=" + types + " ops=" + names + " " + handshake, handlers);
}

// == end
} // namespace foldfuzz
#endif
