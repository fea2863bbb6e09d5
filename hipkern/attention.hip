// The steps of attention that lie between its matrix products. They work in place, on a box of float64 scores.
#define HIPKERN_NO_CALLS
#include <hipkern/elements.h>
#include <hipkern/lanes.h>

using namespace hipkern;

// A tensor that is indexed like the box: by batch, head, query and key. An absent one has no address.
struct Boxed {
  Operand operand;
  i64 stride[4];
};

// pyhip/graph/softmax.py fills this. A row is all keys of the box for one query, and `lanes` threads share it.
struct Box {
  Boxed mask, scale, query_length, key_length, stats;
  i64 keys, first_query, first_key, all_queries, all_keys;
  i64 reach_back, reach_ahead;  // How far from the diagonal a key may be.
  u32 rows, heads, queries;
  u32 ends_at_bottom_right, lanes;
};

constexpr int kRun = kOnCpu ? 128 : 4;  // Keys whose loads are under way together.
constexpr int kSlots = kOnCpu ? kRun : 1;  // A CPU vectorises a fold only if it has many totals.

// One thread's part of a row. Past the last row, it has no keys.
class Row {
 public:
  const u32 number;

  HIPKERN_DEVICE Row(const Box& box, u32 wanted)
      : number(smaller(wanted, box.rows - 1)),
        box_(box),
        first_own_(wanted < box.rows ? thread_id() % box.lanes : box.keys) {
    const bool has_lengths = box.key_length.operand.address;
    const i64 queries = has_lengths ? *reinterpret_cast<const i32*>(of(box.query_length).address) : box.all_queries;
    const i64 keys = has_lengths ? *reinterpret_cast<const i32*>(of(box.key_length).address) : box.all_keys;
    const i64 query = box.first_query + number % box.queries;
    const i64 diagonal = box.ends_at_bottom_right ? query + keys - queries : query;
    first_visible_ = diagonal - box.reach_back - box.first_key;
    end_visible_ = query < queries ? smaller(diagonal + box.reach_ahead + 1, keys) - box.first_key : 0;
  }

  HIPKERN_DEVICE i64 start() const { return number * box_.keys; }
  HIPKERN_DEVICE bool is_first_lane() const { return first_own_ == 0; }

  HIPKERN_DEVICE Operand of(const Boxed& tensor) const {
    const u32 query = number % box_.queries, head = number / box_.queries % box_.heads;
    const u32 batch = number / box_.queries / box_.heads;
    const i64 offset = batch * tensor.stride[0] + head * tensor.stride[1] + query * tensor.stride[2];
    return {tensor.operand.address + offset, tensor.operand.type};
  }

  // Calls `visit(key, score, slot)`, with `slot` below kSlots. `products` are those of the row's query with each key.
  template <class Visit>
  HIPKERN_DEVICE void for_each_score(const double* products, Visit visit) const {
    const double scale = load_one<double>(box_.scale.operand, 0);
    const Operand mask = box_.mask.operand.address ? of(box_.mask) : Operand{};
    const i64 lanes = kOnCpu ? 1 : box_.lanes, mask_stride = box_.mask.stride[3];
    for (i64 first = first_own_; first < box_.keys; first += kRun * lanes) {
      const int count = (u32(smaller(box_.keys - first, kRun * lanes)) + u32(lanes) - 1) / u32(lanes);
#ifdef HIPKERN_CPU
      // Copying the one and clearing the other would take a core as long as the rest of a pass.
      static constexpr double kNoBiases[kRun] = {};
      double loaded[kRun];
      const double *const scores = products + first, *const biases = mask.address ? loaded : kNoBiases;
#else
      double scores[kRun], loaded[kRun] = {};
      const double* const biases = loaded;
      for_each<kRun>(count, [&](int i) { scores[i] = products[first + i * lanes]; });
#endif
      if (mask.address) load(mask.type, mask.address + first * mask_stride, lanes * mask_stride, count, loaded);
      for_each<kRun>(kOnCpu ? count : kRun, [&](int i) {
        const i64 key = first + i * lanes;
        const bool is_visible = key >= first_visible_ && key < end_visible_;
        const double score = is_visible ? hipkern::fma(scale, scores[i], biases[i]) : -infinity();
        if (i < count) visit(key, score, kOnCpu ? i : 0);
      });
    }
  }

  // Folds `term(key, score)` over the whole row. All threads of the block must call it together.
  template <class Combine, class Term>
  HIPKERN_DEVICE double fold(const double* products, double neutral, Combine combine, Term term) const {
    double totals[kSlots];
    for (double& total : totals) total = neutral;
    for_each_score(products, [&](i64 key, double score, int slot) {
      totals[slot] = combine(totals[slot], term(key, score));
    });
    fold_halves<kSlots / 2>(totals, combine);
    fold_lanes(totals[0], box_.lanes, 1, [&](double& into, double other) { into = combine(into, other); });
    return totals[0];
  }

 private:
  const Box& box_;
  const i64 first_own_;
  i64 first_visible_, end_visible_;
};

// A masked key has weight zero, even in a row that has no other.
HIPKERN_DEVICE double weight(double score, double shift) {
  return score == -infinity() || shift == -infinity() ? 0 : hipkern::exp(score - shift);
}

// Calls `visit(box, row)` with all threads of the block, so that it may hold barriers.
template <class Visit>
HIPKERN_DEVICE void for_each_row(const Box& parameter, Visit visit) {
  const Share share = share_of_block(parameter.rows, kStreamThreads / parameter.lanes);
  for (u32 first = share.first; first < share.end; first += share.step) {
    const Box& box = first_parameter(parameter);
    visit(box, Row(box, first + thread_id() / box.lanes));
  }
}

// Turns products into weights that still have to be divided by their row's entry in `divisors`.
HIPKERN_KERNEL(attention_weights, kStreamThreads, Box parameter, double* products, double* divisors) {
  for_each_row(parameter, [&](const Box& box, const Row& row) {
    double* const values = products + row.start();
    const auto most = [](double a, double b) { return larger(a, b); };
    const double top = row.fold(values, -infinity(), most, [](i64, double score) { return score; });
    const auto add = [](double a, double b) { return a + b; };
    const double sum =
        row.fold(values, 0, add, [&](i64 key, double score) { return values[key] = weight(score, top); });
    if (!row.is_first_lane()) return;
    divisors[row.number] = sum == 0 ? 1 : sum;
    if (box.stats.operand.address) store_one(row.of(box.stats), 0, top + hipkern::log(sum));
  });
}

// Turns products into probabilities, and the gradients of those into the gradients of the scores.
// `means` holds each row's mean gradient under its probabilities, which is the product of O and its gradient.
HIPKERN_KERNEL(attention_gradients, kStreamThreads, Box parameter, double* products, double* gradients,
               const double* means) {
  for_each_row(parameter, [&](const Box& box, const Row& row) {
    const double log_sum = load_one<double>(row.of(box.stats), 0), mean = means[row.number];
    double *const values = products + row.start(), *const slopes = gradients + row.start();
    row.for_each_score(values, [&](i64 key, double score, int) {
      const double gradient = slopes[key], probability = weight(score, log_sum);
      values[key] = probability;
      slopes[key] = probability == 0 ? 0 : probability * (gradient - mean);
    });
  });
}
