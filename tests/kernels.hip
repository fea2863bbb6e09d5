#include <hip/hip_runtime.h>

__global__ void saxpy(float* y, const float* x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__global__ void echo(double* out, float single, double wide, int number, unsigned char small) {
  out[0] = single, out[1] = wide, out[2] = number, out[3] = small;
}

__global__ void geometry(unsigned* out) {
  atomicAdd(out, 1u);
  out[1] = gridDim.x, out[2] = gridDim.y, out[3] = gridDim.z;
  out[4] = blockDim.x, out[5] = blockDim.y, out[6] = blockDim.z;
}

// Counts in slot `slot`, or in slot 0 if the two copies of that argument disagree.
__global__ void tally(unsigned* counts, int slot, int same_slot) {
  atomicAdd(counts + (slot == same_slot ? slot : 0), 1u);
}

// Copies only after a long chain of dependent arithmetic, which the compiler cannot drop.
__global__ void slow_copy(float* target, const float* source, int steps) {
  unsigned state = threadIdx.x;
  for (int i = 0; i < steps; ++i) state = state * state + 12345u * i;
  // The address depends on the chain, so the read cannot move ahead of it.
  target[threadIdx.x] = source[state == 0x12345678u ? 0 : threadIdx.x];
}

__device__ unsigned calls, unexpected_inputs;

// Works in place, and notes each call that does not start from `expected`.
__global__ void drift(float* values, float expected) {
  if (threadIdx.x == 0) atomicAdd(&calls, 1u);
  if (values[threadIdx.x] != expected) atomicAdd(&unexpected_inputs, 1u);
  values[threadIdx.x] += 1;
}
