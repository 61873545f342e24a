// A Vulkan driver that passes every call on to the one in REAL_DRIVER, and fails on demand.
// A call fails for as long as the folder FAILURES has a file CALL.lose or CALL.exhaust.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uintptr_t Word;
typedef void *(*Lookup)(void *, const char *);
typedef int (*Call)(Word, Word, Word, Word);

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };
enum { SUBMIT, POLL, ALLOCATE, CALLS };

static const char *names[CALLS] = {"vkQueueSubmit", "vkWaitSemaphores", "vkAllocateMemory"};
static Call real[CALLS];
static Lookup real_device_lookup;

static int is_due(int call, const char *failure) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.%s", getenv("FAILURES"), names[call], failure);
    return access(path, F_OK) == 0;
}

static int pass(int call, Word a, Word b, Word c, Word d) {
    if (is_due(call, "lose")) return DEVICE_LOST;
    if (is_due(call, "exhaust")) return OUT_OF_DEVICE_MEMORY;
    return real[call](a, b, c, d);
}

static int submit(Word a, Word b, Word c, Word d) { return pass(SUBMIT, a, b, c, d); }
static int poll(Word a, Word b, Word c, Word d) { return pass(POLL, a, b, c, d); }
static int allocate(Word a, Word b, Word c, Word d) { return pass(ALLOCATE, a, b, c, d); }
static Call wrappers[CALLS] = {submit, poll, allocate};

static void *device_lookup(void *device, const char *name) {
    void *function = real_device_lookup(device, name);
    for (int call = 0; function && call < CALLS; call++) {
        if (strcmp(name, names[call]) == 0) {
            real[call] = function;
            return wrappers[call];
        }
    }
    return function;
}

static void *exported(const char *name) { return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW), name); }

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    void *function = ((Lookup)exported(__func__))(instance, name);
    if (!function || strcmp(name, "vkGetDeviceProcAddr") != 0) return function;
    real_device_lookup = function;
    return device_lookup;
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    if (*version > 5) *version = 5;  // later ones would find this function through the real driver
    return ((int (*)(uint32_t *))exported(__func__))(version);
}
