/* Written by `tiletune export --c`. The header says how to use it. */
#include "prefix.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MAX_M (INT64_C(1) << 24)
#define MAX_WHOLE_COEFFICIENT 16777216.0f

enum { MATRICES = 6, OUTPUT = 2, MAX_ARGUMENTS = 64, MAX_NUMBERS = 256, M = -1 };
enum { IN_M, IN_N, IN_K, IN_BATCH, IN_RESIDENT, IN_SCRATCH, IN_COUNTERS, IN_MATRICES };
enum { SCRATCH_BYTES, COUNTER_BYTES, FIRST_LAUNCH };

/* The formulas of one launch plan, at one call. */
typedef struct {
  int64_t inputs[IN_MATRICES + 3 * MATRICES], numbers[MAX_NUMBERS];
  int overflowed;
} evaluation;

typedef struct {
  int64_t rows, columns; /* one of them may be M */
  int bits, batched;     /* 0 bits where the problem has no such matrix */
} matrix_record;

typedef struct {
  const char *name;
  int64_t n, k, batch;
  int has_alpha, has_beta, is_integer;
  matrix_record matrices[MATRICES];
} problem_record;

typedef struct {
  enum { I32, U64, ALPHA, BETA, TENSOR_MAP } kind;
  int element, swizzle;
  unsigned box_columns, box_rows;
} argument_record;

typedef struct {
  const char *entry;
  unsigned threads, shared_bytes, cluster;
  int programmatic, argument_count;
  const argument_record *arguments;
} launch_record;

typedef struct {
  int problem, binary;
  int64_t m;
  int launch_count;
  const int64_t *spans;               /* the first and last M of each range that it was chosen for, and then 0 */
  const char *(*plan)(evaluation *e); /* fills in the numbers, or says why the kernel cannot take the call */
  launch_record launches[2];          /* a pre-pass, if there is one, comes first */
} kernel_record;

/* The formulas' arithmetic. Division rounds down. */

static inline int64_t overflow(evaluation *e) { return e->overflowed = 1; }
static inline int fits(double estimate) { return estimate > -9e18 && estimate < 9e18; }
static inline int order(int64_t x, int64_t y) { return (x > y) - (x < y); }
static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t most(int64_t x, int64_t y) { return x > y ? x : y; }
static inline int64_t sum(evaluation *e, int64_t x, int64_t y) {
  return fits((double)x + (double)y) ? x + y : overflow(e);
}
static inline int64_t difference(evaluation *e, int64_t x, int64_t y) {
  return fits((double)x - (double)y) ? x - y : overflow(e);
}
static inline int64_t product(evaluation *e, int64_t x, int64_t y) {
  return fits((double)x * (double)y) ? x * y : overflow(e);
}
static inline int64_t quotient(evaluation *e, int64_t x, int64_t y) {
  return y && fits((double)x) ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : overflow(e);
}
static inline int64_t modulo(evaluation *e, int64_t x, int64_t y) {
  return difference(e, x, product(e, quotient(e, x, y), y));
}
static inline int64_t ceiling(evaluation *e, int64_t x, int64_t y) {
  return sum(e, quotient(e, x, y), modulo(e, x, y) != 0);
}

/* GENERATED */

struct prefix_kernels {
  CUmodule modules[COUNT(binaries)];
  CUfunction functions[COUNT(kernel_records)][2];
  int resident[COUNT(kernel_records)]; /* how many clusters the GPU holds at once */
};

static _Thread_local char last_error[640];

const char *prefix_last_error(void) { return last_error; }

static prefix_status fail(prefix_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}

static prefix_status driver_failed(const char *function, CUresult result) {
  const char *name = NULL;
  cuGetErrorName(result, &name);
  return fail(PREFIX_DRIVER_ERROR, "%s: %s (%d)", function, name ? name : "unknown error", (int)result);
}

#define DRIVER(function, ...)                                            \
  do {                                                                   \
    const CUresult result = function(__VA_ARGS__);                       \
    if (result != CUDA_SUCCESS) return driver_failed(#function, result); \
  } while (0)

/* Choosing a kernel. */

static int64_t rows_of(const matrix_record *matrix, int64_t m) { return matrix->rows == M ? m : matrix->rows; }

static int64_t row_bytes_of(const matrix_record *matrix, int64_t m) {
  return ((matrix->columns == M ? m : matrix->columns) * matrix->bits + 7) / 8;
}

static int is_known(prefix_problem problem, int64_t m) {
  return (unsigned)problem < PREFIX_PROBLEM_COUNT && m >= 0 && m <= MAX_M;
}

prefix_call prefix_packed(prefix_problem problem, int64_t m) {
  prefix_call call = {.problem = problem, .m = m, .alpha = 1};
  prefix_matrix *const given[] = {&call.a, &call.b, &call.c, &call.bias, &call.a_scale, &call.b_scale};
  for (int i = 0; i < MATRICES && is_known(problem, m); ++i) {
    const matrix_record *matrix = &problems[problem].matrices[i];
    given[i]->pitch = row_bytes_of(matrix, m);
    given[i]->batch_pitch = matrix->batched * given[i]->pitch * rows_of(matrix, m);
  }
  return call;
}

static int is_whole(float x) {
  return x >= -MAX_WHOLE_COEFFICIENT && x <= MAX_WHOLE_COEFFICIENT && x == (float)(int32_t)x;
}

static prefix_status read_call(const prefix_call *call, int needs_addresses, evaluation *e) {
  static const char *const names[] = {"a", "b", "c", "bias", "a_scale", "b_scale"};
  if (!call || !is_known(call->problem, call->m))
    return fail(PREFIX_BAD_CALL, "a call needs one of the header's problems, and an M from 0 to 2^24");
  const problem_record *problem = &problems[call->problem];
  if ((call->alpha != 1 && !problem->has_alpha) || (call->beta != 0 && !problem->has_beta))
    return fail(PREFIX_BAD_CALL, "%s was not tuned with such an alpha or beta", problem->name);
  if (problem->is_integer && !(is_whole(call->alpha) && is_whole(call->beta)))
    return fail(PREFIX_BAD_CALL, "%s needs a whole alpha and beta, up to 2^24", problem->name);

  e->inputs[IN_M] = call->m, e->inputs[IN_N] = problem->n, e->inputs[IN_K] = problem->k;
  e->inputs[IN_BATCH] = problem->batch;
  e->inputs[IN_SCRATCH] = (int64_t)call->workspace.scratch, e->inputs[IN_COUNTERS] = (int64_t)call->workspace.counters;
  const prefix_matrix given[] = {call->a, call->b, call->c, call->bias, call->a_scale, call->b_scale};
  for (int i = 0; i < MATRICES && call->m; ++i) {
    const matrix_record *matrix = &problem->matrices[i];
    const int64_t batch_pitch = problem->batch > 1 ? given[i].batch_pitch : 0;
    const int repeats = problem->batch == 1 || (batch_pitch == 0 && i != OUTPUT);
    if (matrix->bits ? needs_addresses && !given[i].address : given[i].address != 0)
      return fail(PREFIX_BAD_CALL, "%s %s %s", problem->name, matrix->bits ? "needs" : "has no", names[i]);
    if (given[i].pitch < row_bytes_of(matrix, call->m) ||
        (matrix->bits && !repeats && batch_pitch / rows_of(matrix, call->m) < given[i].pitch))
      return fail(PREFIX_BAD_CALL, "the pitches of %s make its rows or matrices overlap", names[i]);
    int64_t *const to = &e->inputs[IN_MATRICES + 3 * i];
    to[0] = (int64_t)given[i].address, to[1] = given[i].pitch, to[2] = batch_pitch;
  }
  return PREFIX_OK;
}

/* A kernel that was chosen for this M comes first, and then those tuned nearest to it. */
static double distance(const kernel_record *kernel, int64_t m) {
  const double ratio = (double)most(kernel->m, m) / (double)least(kernel->m, m);
  for (const int64_t *span = kernel->spans; *span && *span <= m; span += 2)
    if (m <= span[1]) return ratio;
  return ratio + (double)MAX_M;
}

/* `resident` may be NULL where only the sizes of the workspace are wanted. */
static prefix_status choose(const prefix_call *call, const int *resident, evaluation *e, int *chosen) {
  const char *first_reason = NULL;
  double passed = 0;
  for (int tried = -1;;) {
    int next = -1;
    double nearest = 0;
    for (int i = 0; i < COUNT(kernel_records); ++i) {
      if (kernel_records[i].problem != (int)call->problem) continue;
      const double far = distance(&kernel_records[i], call->m);
      if ((far > passed || (far == passed && i > tried)) && (next < 0 || far < nearest)) next = i, nearest = far;
    }
    if (next < 0) return fail(PREFIX_NO_KERNEL, "%s: %s", problems[call->problem].name, first_reason);
    e->overflowed = 0, e->inputs[IN_RESIDENT] = resident ? resident[next] : 1;
    const char *reason = kernel_records[next].plan(e);
    if (e->overflowed) reason = "the call is too large";
    if (!reason) return *chosen = next, PREFIX_OK;
    first_reason = first_reason ? first_reason : reason;
    tried = next, passed = nearest;
  }
}

prefix_status prefix_workspace_for(const prefix_call *call, prefix_workspace *sizes) {
  evaluation e;
  int chosen;
  if (!sizes) return fail(PREFIX_BAD_CALL, "sizes is NULL");
  prefix_status status = read_call(call, 0, &e);
  if (status || (call->m && (status = choose(call, NULL, &e, &chosen)))) return status;
  sizes->scratch_bytes = call->m ? (size_t)e.numbers[SCRATCH_BYTES] : 0;
  sizes->counter_bytes = call->m ? (size_t)e.numbers[COUNTER_BYTES] : 0;
  return PREFIX_OK;
}

prefix_status prefix_workspace_up_to(int64_t max_m, prefix_workspace *sizes) {
  if (!sizes || max_m < 0 || max_m > MAX_M) return fail(PREFIX_BAD_CALL, "sizes is NULL, or max_m is not 0 to 2^24");
  sizes->scratch_bytes = sizes->counter_bytes = 0;
  for (int problem = 0; problem < PREFIX_PROBLEM_COUNT; ++problem)
    for (int64_t m = 1; m <= max_m; ++m) {
      const prefix_call call = prefix_packed((prefix_problem)problem, m);
      prefix_workspace needed;
      if (prefix_workspace_for(&call, &needed)) continue; /* no kernel takes it, so it needs none */
      if (needed.scratch_bytes > sizes->scratch_bytes) sizes->scratch_bytes = needed.scratch_bytes;
      if (needed.counter_bytes > sizes->counter_bytes) sizes->counter_bytes = needed.counter_bytes;
    }
  return PREFIX_OK;
}

/* Loading and launching. */

static CUlaunchConfig configure(const launch_record *launch, unsigned blocks, int programmatic,
                                CUlaunchAttribute attributes[2]) {
  CUlaunchConfig config = {.gridDimX = blocks, .gridDimY = 1, .gridDimZ = 1, .blockDimX = launch->threads,
                           .blockDimY = 1, .blockDimZ = 1, .sharedMemBytes = launch->shared_bytes, .attrs = attributes};
  if (launch->cluster > 1)
    attributes[config.numAttrs++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {launch->cluster, 1, 1}};
  if (programmatic)
    attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                        .value.programmaticStreamSerializationAllowed = 1};
  return config;
}

static prefix_status load_kernel(prefix_kernels *kernels, int index, int sm_count) {
  const kernel_record *kernel = &kernel_records[index];
  const launch_record *last = &kernel->launches[kernel->launch_count - 1];
  CUfunction function = NULL;
  for (int i = 0; i < kernel->launch_count; ++i) {
    DRIVER(cuModuleGetFunction, &function, kernels->modules[kernel->binary], kernel->launches[i].entry);
    DRIVER(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
           (int)kernel->launches[i].shared_bytes);
    kernels->functions[index][i] = function;
  }
  int *const resident = &kernels->resident[index];
  if (last->cluster > 1) {
    CUlaunchAttribute attributes[2];
    const CUlaunchConfig config = configure(last, (unsigned)sm_count * last->cluster, 0, attributes);
    DRIVER(cuOccupancyMaxActiveClusters, resident, function, &config);
  } else {
    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, resident, function, (int)last->threads, last->shared_bytes);
    *resident *= sm_count;
  }
  return *resident ? PREFIX_OK : fail(PREFIX_WRONG_GPU, "a kernel for %s does not fit on this GPU", TARGET);
}

static prefix_status load_all(prefix_kernels *kernels) {
  int driver, major, minor, sm_count;
  CUdevice device;
  DRIVER(cuDriverGetVersion, &driver);
  DRIVER(cuCtxGetDevice, &device);
  DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  DRIVER(cuDeviceGetAttribute, &sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  if (10 * major + minor != CAPABILITY)
    return fail(PREFIX_WRONG_GPU, "the kernels were built for %s, but this GPU is sm_%d%d", TARGET, major, minor);
  if (driver < MIN_DRIVER)
    return fail(PREFIX_OLD_DRIVER, "the kernels need a CUDA %d.%d driver, but this one is for %d.%d", MIN_DRIVER / 1000,
                MIN_DRIVER % 1000 / 10, driver / 1000, driver % 1000 / 10);
  for (int i = 0; i < COUNT(binaries); ++i) DRIVER(cuModuleLoadData, &kernels->modules[i], binaries[i]);
  prefix_status status = PREFIX_OK;
  for (int i = 0; i < COUNT(kernel_records) && !status; ++i) status = load_kernel(kernels, i, sm_count);
  return status;
}

prefix_status prefix_load(prefix_kernels **kernels) {
  if (!kernels) return fail(PREFIX_BAD_CALL, "kernels is NULL");
  if (!(*kernels = calloc(1, sizeof **kernels))) return fail(PREFIX_NO_MEMORY, "the host is out of memory");
  const prefix_status status = load_all(*kernels);
  if (status) prefix_unload(*kernels), *kernels = NULL;
  return status;
}

void prefix_unload(prefix_kernels *kernels) {
  for (int i = 0; kernels && i < COUNT(binaries); ++i)
    if (kernels->modules[i]) cuModuleUnload(kernels->modules[i]);
  free(kernels);
}

typedef union {
  int32_t i32;
  uint64_t u64;
  float f32;
  CUtensorMap map;
} argument_value;

/* `number` moves past those that the argument takes. */
static prefix_status encode(const argument_record *argument, const prefix_call *call, const int64_t **number,
                            argument_value *to) {
  if (argument->kind == ALPHA || argument->kind == BETA) {
    to->f32 = argument->kind == ALPHA ? call->alpha : call->beta;
  } else if (argument->kind == U64) {
    to->u64 = (uint64_t) * (*number)++;
  } else if (argument->kind == I32) {
    if (**number < INT32_MIN || **number > INT32_MAX) return fail(PREFIX_NO_KERNEL, "a size or pitch exceeds 32 bits");
    to->i32 = (int32_t) * (*number)++;
  } else {
    const int64_t *const from = *number;
    const cuuint64_t sizes[] = {(cuuint64_t)from[1], (cuuint64_t)from[2], (cuuint64_t)from[3]};
    const cuuint64_t pitches[] = {(cuuint64_t)from[4], (cuuint64_t)from[5]};
    const cuuint32_t box[] = {argument->box_columns, argument->box_rows, 1}, steps[] = {1, 1, 1};
    DRIVER(cuTensorMapEncodeTiled, &to->map, (CUtensorMapDataType)argument->element, 3, (void *)(uintptr_t)from[0],
           sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)argument->swizzle,
           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    *number += 6;
  }
  return PREFIX_OK;
}

static int holds(CUdeviceptr address, size_t size_bytes, int64_t needed_bytes, unsigned alignment) {
  return !needed_bytes || (address && address % alignment == 0 && size_bytes >= (size_t)needed_bytes);
}

prefix_status prefix_matmul(const prefix_kernels *kernels, const prefix_call *call, CUstream stream) {
  evaluation e;
  int chosen = 0;
  if (!kernels) return fail(PREFIX_BAD_CALL, "the kernels have not been loaded");
  prefix_status status = read_call(call, 1, &e);
  if (status || !call->m || (status = choose(call, kernels->resident, &e, &chosen))) return status;
  const prefix_workspace *given = &call->workspace;
  if (!holds(given->scratch, given->scratch_bytes, e.numbers[SCRATCH_BYTES], 256) ||
      !holds(given->counters, given->counter_bytes, e.numbers[COUNTER_BYTES], 4))
    return fail(PREFIX_SMALL_WORKSPACE, "the call needs %lld bytes of aligned scratch memory, and %lld of counters",
                (long long)e.numbers[SCRATCH_BYTES], (long long)e.numbers[COUNTER_BYTES]);

  const kernel_record *kernel = &kernel_records[chosen];
  const int64_t *number = &e.numbers[FIRST_LAUNCH];
  for (int i = 0; i < kernel->launch_count; ++i) {
    const launch_record *launch = &kernel->launches[i];
    _Alignas(128) argument_value values[MAX_ARGUMENTS];
    void *pointers[MAX_ARGUMENTS];
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = configure(launch, (unsigned)*number++, launch->programmatic, attributes);
    config.hStream = stream;
    for (int j = 0; j < launch->argument_count; ++j) {
      if ((status = encode(&launch->arguments[j], call, &number, &values[j]))) return status;
      pointers[j] = &values[j];
    }
    DRIVER(cuLaunchKernelEx, &config, kernels->functions[chosen][i], pointers, NULL);
  }
  return PREFIX_OK;
}
