// Kernels that never end, each mostly in another kind of code, and one that does.

__global__ void adds_one(int* out) { ++out[blockIdx.x * blockDim.x + threadIdx.x]; }

__global__ void spins(int*) {
  for (;;) asm volatile("");
}

__global__ void spins_at_barrier(int*) {
  for (;;) __syncthreads();
}

__global__ void spins_in_malloc(int*) {
  for (;;) {
    void* block = malloc(5000);
    asm volatile("" : : "r"(block));
    free(block);
  }
}

#ifdef WITH_WAVES
__global__ void spins_in_wave(int* out) {
  while (__any(atomicAdd(out, 0) == 0)) {
  }
}
#endif
