#include "onnx/import/operators/key_value_cache.h"

#include "onnx/import/operators/quantising.h"
#include "ops/movement.h"

namespace unbent::onnx {
namespace {

enum Input : uint8_t { kQueries, kKeys, kPast = 3, kScales = 12, kQueryCounts = 16 };

/// Indices [batch, heads, length, 3] of those rows of a cache.
Expr places_in(const Expr& cache, const Expr& rows) {
  Builder& b = cache.builder();
  return stack(b, {counting(b, cache->dim(0), 0, 3), counting(b, cache->dim(1), 1, 3), rows.unsqueeze(1)},
               {cache->dim(0), cache->dim(1), rows->dim(1)});
}

/// How the keys or the values are stored: as they are, or as multiples of a scale in 8 or 4 bits.
class Storage {
 public:
  Storage(const Context& c, size_t which) : c_(c), which_(which), bits_(c.integer("kv_cache_bit_width", 0)) {
    is_quantised_ = choice(c, which == 0 ? "k_quant_type" : "v_quant_type",
                           {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != "NONE";
    if (!is_quantised_) return;
    if (bits_ != 4 && bits_ != 8) fail("attribute kv_cache_bit_width must be 4 or 8, but is {}", bits_);
    const DType found = c.has_input(kPast + which) ? c.input(kPast + which)->dtype() : dtype();
    if (found != dtype()) fail("expected a cache of {}, found {}", dtype(), found);
  }

  Expr stored(const Expr& x) const {
    if (!is_quantised_) return x;
    const Expr wide = x.to(DType::F32);
    if (bits_ == 8) return quantised(wide, scales(x), zero(c_.b, dtype()));
    const Expr codes = clamp((wide / scales(x)).apply(Fn::Round) + kMiddle, 0, kLevels - 1);
    const Expr pairs = codes.reshape(joined(dims_between(x, 0, 3), {floor_div(x->dim(3), 2), 2}));
    return (pairs.at(4, 0) + pairs.at(4, 1) * kLevels).to(DType::U8);
  }

  Expr read(const Expr& cache) const {
    if (!is_quantised_) return cache;
    Expr codes = cache.to(DType::F32);
    if (bits_ == 4) {
      const Expr high = (codes / kLevels).apply(Fn::Floor);
      codes = stack(c_.b, {codes - high * kLevels - kMiddle, high - kMiddle}, cache->shape())
                  .reshape(joined(dims_between(cache, 0, 3), {2 * cache->dim(3)}));
    }
    return codes * scales(codes);
  }

 private:
  static constexpr int kLevels = 16;
  static constexpr int kMiddle = kLevels / 2;

  DType dtype() const {
    if (bits_ == 4) return DType::U8;
    const bool has_float8 =
        c_.has_input(kPast + which_) && c_.input(kPast + which_)->dtype() == DType::F8E4M3FN;
    return has_float8 ? DType::F8E4M3FN : DType::I8;
  }

  Expr scales(const Expr& heads) const {
    const Expr given = input(c_, kScales + which_).to(DType::F32);
    if (c_.text(which_ == 0 ? "k_quant_type" : "v_quant_type") == "PER_TENSOR") return given.reshape({});
    return given.reshape({heads->dim(1), 1, heads->dim(3)});
  }

  const Context& c_;
  size_t which_;
  int64_t bits_;
  bool is_quantised_;
};

/// A layer that shares the cache of an earlier one is given no fresh keys.
bool brings_no_keys(const Context& c) {
  if (!c.has_input(kKeys) || !c.has_input(kPast)) return false;
  const Dim fresh = input(c, kKeys, 3)->dim(1);
  return fresh != c.input(kQueries)->dim(1) && c.decide(equal(fresh, 0));
}

}  // namespace

Expr written_at(const Expr& cache, const Expr& rows, const Expr& fresh) {
  return cache.with(
      cache.builder().add(ops::ScatterND(ops::Reduction::None), {cache, places_in(fresh, rows), fresh}));
}

KeyValueCache::KeyValueCache(Context& c, const Expr& ends, size_t total)
    : c_(c),
      queries_(input(c, kQueries, 3)->dim(1)),
      slides_(c.flag("sliding_window_cache")),
      only_reads_(brings_no_keys(c)),
      ends_(ends.reshape({c.input(kQueries)->dim(0), 1})),
      starts_(read_starts()),
      origins_(evicted(only_reads_ ? ends_ : starts_)),
      length_(slides_ ? c.size(maximum((ends_ - origins_).reduce(ops::Reduction::Max, {0}), 0))
                      : c.size(total)) {}

/// Queries are padded on the right. With no counts, only those of a first prompt can be.
Expr KeyValueCache::read_starts() const {
  if (!c_.has_input(kQueryCounts)) return maximum(ends_ - queries_, 0);
  const Expr counts = index_input(c_, kQueryCounts).reshape(ends_->shape());
  const Dim wrong = c_.size(((counts < 0) | (counts > minimum(ends_, queries_))).to(DType::I64).sum({0}));
  c_.b.require(equal(wrong, 0),
               "expected query_seqlens from 0 to {} and within their sequences, found {} that are not",
               {queries_, wrong});
  return ends_ - counts;
}

/// A full cache drops so many positions at once that only the window is left.
Expr KeyValueCache::evicted(const Expr& tokens) const {
  if (!slides_) return zero(c_.b, DType::I64).with_rank(2);
  const int64_t window = positive(c_, "local_window_size");
  const Dim capacity = input(c_, kPast, 4)->dim(2);
  c_.b.require(less_equal(window, capacity), "expected a cache that holds the window of {}, found {} rows",
               {window, capacity});
  const Dim at_once = capacity - window + 1;
  return (maximum(tokens - capacity, 0) + (at_once - 1)) / at_once * at_once;
}

Expr KeyValueCache::positions() const { return starts_ + counting(c_.b, queries_, 1, 2); }

Expr KeyValueCache::update(size_t which, FunctionRef<Expr()> make_fresh) const {
  const Storage storage(c_, which);
  if (only_reads_) {
    c_.set_output(1 + which, input(c_, kPast + which, 4));
    return storage.read(input(c_, kPast + which).slice(2, 0, length_));
  }
  const Expr fresh = storage.stored(make_fresh());
  const Expr old = c_.has_input(kPast + which) ? input(c_, kPast + which, 4) : fresh.slice(2, 0, 0);
  const Dim more = slides_ ? queries_ + 1 : max(length_, old->dim(2)) - old->dim(2);
  const Expr all = written_at(old.pad(2, 0, more), slides_ ? positions() - origins_ : positions(), fresh);
  c_.set_output(1 + which, slides_ ? slid(all) : all);
  return storage.read(all.slice(2, 0, length_));
}

/// The last row that is staged is one of zeros, for those that the window leaves free.
Expr KeyValueCache::slid(const Expr& staged) const {
  const Expr held = evicted(ends_) + counting(c_.b, c_.input(kPast)->dim(2), 1, 2);
  const Expr rows = where(held < ends_, held - origins_, staged->dim(2) - 1);
  const Dims shape = {staged->dim(0), staged->dim(1), rows->dim(1), 1};
  return staged.with(c_.b.add(ops::GatherND(2), {staged, rows.unsqueeze(1).unsqueeze(3).expand(shape)}));
}

Expr KeyValueCache::visible() const {
  const Expr key =
      slides_ ? counting(c_.b, length_, 3, 4) + origins_.placed(0, 4) : counting(c_.b, length_, 3, 4);
  const Expr own = positions().unsqueeze(1).unsqueeze(3);
  Expr seen = key < ends_.placed(0, 4);
  if (c_.flag("causal", true)) seen = seen & (key <= own);
  const int64_t window = c_.integer("local_window_size", -1);
  return window < 0 ? seen : seen & (key > own - window);
}

Expr KeyValueCache::columns_of(const Expr& bias) const {
  if (!slides_) return bias.slice(3, 0, length_);
  const Dims rows = {ends_->dim(0), bias->dim(1), bias->dim(2)};
  const Expr columns = minimum(counting(c_.b, length_, 3, 4) + origins_.placed(0, 4), ends_.placed(0, 4) - 1);
  return bias.with(c_.b.add(ops::GatherElements(3), {bias.expand(joined(rows, {bias->dim(3)})),
                                                     columns.expand(joined(rows, {length_}))}));
}

}  // namespace unbent::onnx
