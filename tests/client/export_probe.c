/* Prints what an export would launch, without a driver.
 * Each line of input is a problem, M, the address of A and the padding of its rows. */
#include "tiletune.c"

int main(void) {
  int problem, resident[COUNT(kernel_records)];
  long long m, a, padding;
  for (int i = 0; i < COUNT(kernel_records); ++i) resident[i] = 66;
  while (scanf("%d %lld %lld %lld", &problem, &m, &a, &padding) == 4) {
    tiletune_call call = tiletune_packed((tiletune_problem)problem, m);
    call.a.address = (CUdeviceptr)a, call.a.pitch += padding, call.a.batch_pitch *= 2;
    call.b.address = UINT64_C(2) << 40, call.c.address = UINT64_C(3) << 40;
    call.workspace.scratch = UINT64_C(4) << 40, call.workspace.counters = UINT64_C(5) << 40;
    evaluation e = {0};
    int chosen = 0;
    tiletune_status status = read_call(&call, 0, &e);
    if (status || (status = choose(&call, resident, &e, &chosen))) {
      printf("error %d %s\n", (int)status, tiletune_last_error());
      continue;
    }
    printf("%d", chosen);
    for (int i = 0; i < MAX_NUMBERS; ++i) printf(" %lld", (long long)e.numbers[i]);
    printf("\n");
  }
  tiletune_workspace sizes;
  if (tiletune_workspace_up_to(300, &sizes)) return 1;
  printf("%zu %zu\n", sizes.scratch_bytes, sizes.counter_bytes);
  return 0;
}
