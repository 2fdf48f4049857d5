/* Stands in for libcuda.so.1: it runs nothing, and shows each launch to a callback. */
#include <stdint.h>

static void (*observer)(const unsigned *config, void **parameters);
void observe(void (*callback)(const unsigned *, void **)) { observer = callback; }

int cuLaunchKernelEx(const unsigned *config, void *function, void **parameters, void **extra) {
  if (observer) observer(config, parameters);
  return 0;
}
int cuPointerGetAttribute(uint64_t *out, int what, uint64_t pointer) { return *out = pointer, 0; }
int cuDeviceGetAttribute(int *out, int what, int device) { return *out = 227 * 1024, 0; }
int cuFuncGetAttribute(int *out, int what, void *function) { return *out = what ? 0 : 1024, 0; }

#define HANDLE(name) int name(void **out) { return *out = (void *)1, 0; }
HANDLE(cuCtxGetCurrent) HANDLE(cuModuleLoadData) HANDLE(cuModuleGetFunction)

#define NOTHING(name) int name(void) { return 0; }
NOTHING(cuCtxGetDevice) NOTHING(cuCtxGetLimit) NOTHING(cuCtxSetCurrent) NOTHING(cuCtxSetLimit)
NOTHING(cuDeviceGet) NOTHING(cuDeviceGetCount) NOTHING(cuDevicePrimaryCtxRetain) NOTHING(cuInit)
NOTHING(cuDriverGetVersion) NOTHING(cuFuncSetAttribute) NOTHING(cuFuncSetCacheConfig)
NOTHING(cuGetErrorString) NOTHING(cuModuleUnload) NOTHING(cuPointerGetAttributes)
NOTHING(cuTensorMapEncodeTiled) NOTHING(cuTensorMapEncodeIm2col)
