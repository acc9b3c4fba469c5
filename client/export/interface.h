/* Tuned matmul kernels, written by `tiletune export --c`. Compile the .c file as C11, and link with -lcuda.
 *
 * Each problem is row-major C[m,n] = activation(alpha * a_scale * b_scale * op(A) op(B) + bias + beta * C), for any M.
 * Any number of threads may call these functions at once.
 */
#ifndef PREFIX_KERNELS_H
#define PREFIX_KERNELS_H

#include <cuda.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum prefix_problem {
  /* GENERATED */
  PREFIX_PROBLEM_COUNT
} prefix_problem;

typedef enum prefix_status {
  PREFIX_OK,
  PREFIX_BAD_CALL,        /* a size, an address, a pitch or a coefficient makes no sense */
  PREFIX_NO_KERNEL,       /* a sound call that no kernel can take, such as a misaligned one; use another library */
  PREFIX_SMALL_WORKSPACE,
  PREFIX_WRONG_GPU,
  PREFIX_OLD_DRIVER,
  PREFIX_DRIVER_ERROR,
  PREFIX_NO_MEMORY
} prefix_status;

/* Pitches are the bytes to the next row, and to the next matrix of a batch. With 0, one matrix serves the batch. */
typedef struct prefix_matrix {
  CUdeviceptr address;
  int64_t pitch, batch_pitch;
} prefix_matrix;

/* Calls on one stream may share a workspace. Calls that can run at the same time may not. */
typedef struct prefix_workspace {
  CUdeviceptr scratch;  /* any content; on a 256-byte boundary */
  CUdeviceptr counters; /* set it to zero once; every call leaves it so */
  size_t scratch_bytes, counter_bytes;
} prefix_workspace;

typedef struct prefix_call {
  prefix_problem problem;
  int64_t m;
  prefix_matrix a, b, c, bias, a_scale, b_scale; /* C may overlap none of the others */
  float alpha, beta;
  prefix_workspace workspace;
} prefix_call;

typedef struct prefix_kernels prefix_kernels;

/* Loads every kernel into the current context. Do this before any graph capture. */
prefix_status prefix_load(prefix_kernels **kernels);

/* With the same context current, once no launch or graph uses the kernels. */
void prefix_unload(prefix_kernels *kernels);

/* A call with the pitches of packed matrices, an alpha of 1 and a beta of 0. Fill in its addresses. */
prefix_call prefix_packed(prefix_problem problem, int64_t m);

/* Sets the two sizes that this call needs. Its addresses may still be 0, which counts as aligned. Needs no GPU. */
prefix_status prefix_workspace_for(const prefix_call *call, prefix_workspace *sizes);

/* The same for every packed, aligned call of any problem with M up to `max_m`. */
prefix_status prefix_workspace_up_to(int64_t max_m, prefix_workspace *sizes);

/* Launches on the stream, with the kernels' context current. It never allocates, loads or waits, so it can be
 * captured in a graph. With M = 0 it does nothing. */
prefix_status prefix_matmul(const prefix_kernels *kernels, const prefix_call *call, CUstream stream);

/* Why the calling thread's last failed call failed. */
const char *prefix_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
