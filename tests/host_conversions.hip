// Converts float64 to codes of 16 bits and back, a core's run at a time and also one by one.
#include <hipkern/elements.h>

using namespace hipkern;

HIPKERN_KERNEL(convert, 1, const double* values, u16* codes, double* widened, int count, int is_half) {
  constexpr int kLength = 64, kUsed = 61;
  const ElementType type = is_half ? ElementType{Storage::kF16, 10, 15} : ElementType{Storage::kBF16, 7, 127};
  for (int first = 0; first < count; first += kUsed) {
    const int length = smaller(count - first, kUsed);
    double run[kLength] = {};
    for (int i = 0; i < length; ++i) run[i] = values[first + i];
    store(type, reinterpret_cast<char*>(codes + first), sizeof(u16), length, run);
    load(type, reinterpret_cast<char*>(codes + first), sizeof(u16), length, run);
    for (int i = 0; i < length; ++i) widened[first + i] = run[i];
  }
  for (int i = 0; i < count; ++i) {
    codes[count + i] = encode_16_bit_float(values[i], type);
    widened[count + i] = load_one<double>({reinterpret_cast<char*>(codes + count + i), type}, 0);
  }
}
