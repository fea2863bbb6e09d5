// Kernels and variables under every kind of name. There is no #include.

extern "C" __global__ void plain_c(int* out) { *out = 1; }
static __global__ void file_local(int* out) { *out = 2; }

namespace {
__global__ void anonymous(int* out) { *out = 3; }
}  // namespace

namespace outer::inner {
__global__ void nested(int* out) { *out = 4; }
extern "C" __global__ void c_in_namespace(int* out) { *out = 5; }
}  // namespace outer::inner

__global__ void overloaded(int* out) { *out = 6; }
__global__ void overloaded(int* out, int value) { *out = value; }

template <class T, int Value>
__global__ void never_instantiated(T* out) {
  *out = Value;
}

template <int Value = 8>
__global__ void with_defaults(int* out) {
  *out = Value;
}

template <class T>
__global__ void overloaded_template(T* out) {
  *out = 9;
}
template <class T>
__global__ void overloaded_template(T* out, T value) {
  *out = value;
}

template <class T>
__device__ void not_a_kernel(T* out) {
  *out = 0;
}

__constant__ float weights[4];
__device__ int preset[2] = {11, 12};
__device__ double unused;

__global__ void weigh(float* out) { out[threadIdx.x] = weights[threadIdx.x] * preset[1]; }
