// As much of Vulkan 1.2 as it takes to dispatch a shader on a 64-bit machine, with no header but C's own.
// Structures have the layout of Vulkan's; the numbers beside them are their `sType`.
typedef uint32_t u32;
typedef uint64_t u64;
typedef void *Handle;
#define HEAD u32 type; const void *next
enum { UNIFORM = 6, STORAGE = 7, COMPUTE = 0x20 };

typedef Handle *Out;
typedef const void *In;
int vkCreateInstance(In, In, Out), vkEnumeratePhysicalDevices(Handle, u32 *, Out), vkCreateDevice(Handle, In, In, Out);
int vkEnumerateDeviceExtensionProperties(Handle, In, u32 *, void *), vkCreateBuffer(Handle, In, In, Out);
int vkAllocateMemory(Handle, In, In, Out), vkBindBufferMemory(Handle, Handle, Handle, u64);
int vkMapMemory(Handle, Handle, u64, u64, u32, char **), vkCreateShaderModule(Handle, In, In, Out);
int vkCreateDescriptorSetLayout(Handle, In, In, Out), vkCreatePipelineLayout(Handle, In, In, Out);
int vkCreateComputePipelines(Handle, Handle, u32, In, In, Out), vkCreateDescriptorPool(Handle, In, In, Out);
int vkAllocateDescriptorSets(Handle, In, Out), vkCreateCommandPool(Handle, In, In, Out);
int vkAllocateCommandBuffers(Handle, In, Out), vkBeginCommandBuffer(Handle, In), vkEndCommandBuffer(Handle);
int vkQueueSubmit(Handle, u32, In, Handle), vkQueueWaitIdle(Handle);
void vkGetPhysicalDeviceProperties2(Handle, void *), vkGetPhysicalDeviceFeatures2(Handle, void *);
void vkGetPhysicalDeviceMemoryProperties(Handle, void *), vkGetPhysicalDeviceQueueFamilyProperties(Handle, u32 *, void *);
void vkGetDeviceQueue(Handle, u32, u32, Out), vkGetBufferMemoryRequirements(Handle, Handle, void *);
void vkUpdateDescriptorSets(Handle, u32, In, u32, In), vkCmdBindPipeline(Handle, u32, Handle);
void vkCmdBindDescriptorSets(Handle, u32, Handle, u32, u32, In, u32, In), vkCmdPushConstants(Handle, Handle, u32, u32, u32, In);
void vkCmdPipelineBarrier(Handle, u32, u32, u32, u32, In, u32, In, u32, In), vkCmdDispatch(Handle, u32, u32, u32);
void vkDestroyBuffer(Handle, Handle, In), vkFreeMemory(Handle, Handle, In);
void vkDestroyDescriptorPool(Handle, Handle, In), vkDestroyCommandPool(Handle, Handle, In);

typedef struct { u32 number, kind; } Binding;
typedef struct { u32 number, bytes; u64 bits; } Constant;
typedef struct { Handle buffer; u64 offset, bytes; Handle memory; char *start; } Buffer;
typedef struct {
    const u32 *code;
    size_t code_bytes;
    const char *entry;
    u32 width, subgroup, is_unoptimised, pushed_bytes, binding_count, constant_count;
    Binding *bindings;
    Constant *constants;
    Handle set_layout, layout, pipeline;
} Shader;

static Handle physical, device, queue;
static u32 family, subgroups[2], has_full_subgroups;
// What a `null` binding gets, and the push constants of the next dispatch.
static Buffer spare;
static _Alignas(8) char pushed[4096];

static void stop(int error, const char *step, int status) {
    if (!error) return;
    printf("Cannot %s: error %d.\n", step, error);
    exit(status);
}
#define check(error, step) stop(error, step, 2)
// An error of such a step is the fault, if the finding is an error.
#define check_step(error, step) stop(error, step, ERRORS_ARE_FAULTS ? 1 : 2)

// Copies `bytes` and the `front` bytes before them to memory that the host sees, on the device if possible.
static Buffer upload(const void *host, u64 front, u64 bytes) {
    Buffer own = {.offset = front, .bytes = bytes};
    struct { HEAD; u32 flags; u64 size; u32 usage, sharing, count; In families; } buffer = {12, 0, 0, front + bytes, 0x30};
    check_step(vkCreateBuffer(device, &buffer, 0, &own.buffer), "create a buffer");
    struct { u64 size, alignment; u32 kinds; } needs;
    struct { u32 count, kinds[32][2]; u64 heaps[33]; } memory;
    vkGetBufferMemoryRequirements(device, own.buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    int error = -2;
    for (u32 turn = 0; turn < 2 * memory.count && error; turn++) {
        u32 kind = turn % memory.count, wanted = turn < memory.count ? 7 : 6;
        struct { HEAD; u64 size; u32 kind; } allocation = {5, 0, needs.size, kind};
        if (needs.kinds >> kind & 1 && (memory.kinds[kind][0] & wanted) == wanted) error = vkAllocateMemory(device, &allocation, 0, &own.memory);
    }
    check_step(error, "allocate");
    check(vkBindBufferMemory(device, own.buffer, own.memory, 0) || vkMapMemory(device, own.memory, 0, -1, 0, &own.start), "map memory");
    memcpy(own.start, (const char *)host - front, front + bytes);
    own.start += front;
    return own;
}

static Buffer first(Buffer buffer, u64 bytes) { return buffer.bytes = bytes, buffer; }

static void release(Buffer buffer) {
    vkDestroyBuffer(device, buffer.buffer, 0);
    vkFreeMemory(device, buffer.memory, 0);
}

// Whether any byte between `from` and `to` differs from what was uploaded.
static int changed(const char *name, Buffer buffer, const void *host, long from, long to) {
    while (from < to && buffer.start[from] == ((const char *)host)[from]) from++;
    if (from < to) printf("byte %ld of `%s` was overwritten\n", from, name);
    return from < to;
}

// Opens the first device whose name has this text, with every feature that it has but robust access.
static void open_device(const char *wanted) {
    const char *layer = "VK_LAYER_KHRONOS_validation";
    struct { HEAD; In name; u32 version; In engine; u32 engine_version, api; } application = {0, .api = 1 << 22 | 3 << 12};
    struct { HEAD; u32 flags; In application; u32 layer_count; In layers; u32 count; In extensions; } opening = {1, 0, 0, &application, VALIDATES, &layer};
    Handle instance, all[16];
    u32 count = 16;
    check(vkCreateInstance(&opening, 0, &instance), VALIDATES ? "open Vulkan with its validation layer" : "open Vulkan");
    vkEnumeratePhysicalDevices(instance, &count, all);
    struct { HEAD; u32 least, most, count, stages; } sizes = {1000225000};
    struct { HEAD; u32 size, rest[3]; } usual = {1000094000, &sizes};
    struct { HEAD; u32 ids[5]; char name[256], rest[1024]; } properties = {1000059001, &usual};
    for (u32 n = 0; n < count && !physical; n++) {
        vkGetPhysicalDeviceProperties2(all[n], &properties);
        if (strstr(properties.name, wanted)) physical = all[n];
    }
    check(!physical, "find the device");
    fprintf(stderr, "On %s\n", properties.name);
    subgroups[0] = sizes.stages & COMPUTE ? sizes.least : usual.size;
    subgroups[1] = sizes.stages & COMPUTE ? sizes.most : usual.size;

    const char *names[] = {
        "VK_EXT_subgroup_size_control", "VK_KHR_zero_initialize_workgroup_memory", "VK_KHR_shader_integer_dot_product",
        "VK_KHR_maintenance4", "VK_EXT_shader_atomic_float", "VK_KHR_shader_non_semantic_info",
    };
    struct { HEAD; u32 has[64]; } own[] = {{1000225002}, {1000325000}, {1000280000}, {1000413000}, {1000260000}, {0}};
    __typeof__(*own) v12 = {51}, v11 = {49, &v12}, features = {1000059000, &v11};
    static struct { char name[256]; u32 version; } offered[1024];
    const char *extensions[6];
    u32 extension_count = 0;
    vkEnumerateDeviceExtensionProperties(physical, 0, (count = 1024, &count), offered);
    for (u32 n = 0; n < 6 * count; n++) {
        if (strcmp(names[n % 6], offered[n / 6].name)) continue;
        extensions[extension_count++] = names[n % 6];
        if (own[n % 6].type) own[n % 6].next = v12.next, v12.next = &own[n % 6];
    }
    vkGetPhysicalDeviceFeatures2(physical, &features);
    features.has[0] = 0;
    has_full_subgroups = own[0].has[1];

    u32 families[16][6];
    vkGetPhysicalDeviceQueueFamilyProperties(physical, (count = 16, &count), families);
    while (family + 1 < count && !(families[family][0] & 2)) family++;
    struct { HEAD; u32 flags, family, count; In priorities; } queues = {2, 0, 0, family, 1, &(float){1}};
    struct { HEAD; u32 flags, queue_count; In queues; u32 layer_count; In layers; u32 count; In extensions, features; }
        logical = {3, &features, 0, 1, &queues, 0, 0, extension_count, extensions};
    check(vkCreateDevice(physical, &logical, 0, &device), "open the device");
    vkGetDeviceQueue(device, family, 0, &queue);
    static char zeros[1 << 14];
    spare = upload(zeros, 0, sizeof zeros);
}

static void build(Shader *own) {
    u32 subgroup = own->subgroup < subgroups[0] ? subgroups[0] : own->subgroup > subgroups[1] ? subgroups[1] : own->subgroup;
    if (subgroup != own->subgroup) printf("The finding has subgroups of %u, and this device of %u.\n", own->subgroup, subgroup);
    struct { u32 number, kind, count, stages; In samplers; } bindings[own->binding_count + 1];
    for (u32 n = 0; n < own->binding_count; n++) bindings[n] = (__typeof__(*bindings)){own->bindings[n].number, own->bindings[n].kind, 1, COMPUTE};
    struct { HEAD; u32 flags, count; In bindings; } set = {32, 0, 0, own->binding_count, bindings};
    check(vkCreateDescriptorSetLayout(device, &set, 0, &own->set_layout), "lay out the bindings");
    struct { HEAD; u32 flags, count; In sets; u32 range_count; In ranges; }
        layout = {30, 0, 0, 1, &own->set_layout, own->pushed_bytes > 0, (u32[]){COMPUTE, 0, own->pushed_bytes}};
    check(vkCreatePipelineLayout(device, &layout, 0, &own->layout), "lay out the pipeline");

    struct { u32 number, offset; size_t bytes; } entries[own->constant_count + 1];
    for (u32 n = 0; n < own->constant_count; n++) entries[n] = (__typeof__(*entries)){own->constants[n].number, 16 * n + 8, own->constants[n].bytes};
    struct { u32 count; In entries; size_t bytes; In data; } constants = {own->constant_count, entries, 16 * own->constant_count, own->constants};
    struct { HEAD; u32 size; } required = {1000225001, 0, subgroup};
    int chooses = subgroups[0] < subgroups[1], is_full = chooses && has_full_subgroups && own->width % subgroup == 0;
    struct { HEAD; u32 flags; size_t bytes; In code; } module = {16, 0, 0, own->code_bytes, own->code};
    struct { HEAD; u32 flags; struct { HEAD; u32 flags, stage; Handle module; In entry, constants; } stage; Handle layout, base; int index; }
        pipeline = {29, 0, own->is_unoptimised, {18, chooses ? &required : 0, 2 * is_full, COMPUTE, 0, own->entry, &constants}, own->layout};
    check_step(vkCreateShaderModule(device, &module, 0, &pipeline.stage.module), "load the shader");
    check_step(vkCreateComputePipelines(device, 0, 1, &pipeline, 0, &own->pipeline), "build the shader");
}

// Runs a shader on a buffer for each of its bindings, and waits for it.
static void dispatch(Shader *own, Buffer *buffers, u32 x, u32 y, u32 z) {
    Handle descriptors, set, pool, commands;
    struct { HEAD; u32 flags, sets, count; In sizes; } room = {33, 0, 0, 1, 2, (u32[]){UNIFORM, 64, STORAGE, 64}};
    check(vkCreateDescriptorPool(device, &room, 0, &descriptors), "make room for the bindings");
    struct { HEAD; Handle pool; u32 count; In layouts; } sets = {34, 0, descriptors, 1, &own->set_layout};
    check(vkAllocateDescriptorSets(device, &sets, &set), "allocate the bindings");
    for (u32 n = 0; n < own->binding_count; n++) {
        struct { HEAD; Handle set; u32 number, element, count, kind; In images, buffers, views; }
            write = {35, 0, set, own->bindings[n].number, 0, 1, own->bindings[n].kind, 0, &buffers[n]};
        vkUpdateDescriptorSets(device, 1, &write, 0, 0);
    }
    struct { HEAD; u32 flags, family; } pooling = {39, 0, 0, family};
    check(vkCreateCommandPool(device, &pooling, 0, &pool), "make room for commands");
    struct { HEAD; Handle pool; u32 level, count; } allocation = {40, 0, pool, 0, 1};
    struct { HEAD; u32 flags; In inherited; } beginning = {42};
    check(vkAllocateCommandBuffers(device, &allocation, &commands) || vkBeginCommandBuffer(commands, &beginning), "record commands");
    vkCmdBindPipeline(commands, 1, own->pipeline);
    vkCmdBindDescriptorSets(commands, 1, own->layout, 0, 1, &set, 0, 0);
    if (own->pushed_bytes) vkCmdPushConstants(commands, own->layout, COMPUTE, 0, own->pushed_bytes, pushed);
    vkCmdDispatch(commands, x, y, z);
    // What the shader wrote becomes visible to the next one, and to the host.
    struct { HEAD; u32 earlier, later; } barrier = {46, 0, 0x40, 0x2068};
    vkCmdPipelineBarrier(commands, 0x800, 0x4800, 0, 1, &barrier, 0, 0, 0, 0);
    check(vkEndCommandBuffer(commands), "record commands");
    struct { HEAD; u32 wait_count; In waits, stages; u32 count; In commands; u32 signal_count; In signals; } submission = {4, .count = 1, &commands};
    check_step(vkQueueSubmit(queue, 1, &submission, 0), "submit the shader");
    check_step(vkQueueWaitIdle(queue), "run the shader");
    vkDestroyCommandPool(device, pool, 0);
    vkDestroyDescriptorPool(device, descriptors, 0);
}
