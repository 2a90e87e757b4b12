/* A CUDA driver that counts launches and runs none. `host.py` adds the rest of its functions. */

#include <stdint.h>

enum { SUCCESS };

long launches;

int cuLaunchKernelEx(void *config, void *function, void **parameters, void **extra) {
    launches++;
    return SUCCESS;
}

/* Any host address passes for one on the device. */
int cuPointerGetAttribute(uint64_t *on_device, int attribute, uint64_t address) {
    *on_device = address;
    return SUCCESS;
}

/* Triton asks for a context, and whether a kernel fits: its threads and its shared memory. */
int cuCtxGetCurrent(void **context) {
    *context = &launches;
    return SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    *value = 1024;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = 48 * 1024;
    return SUCCESS;
}
