// Loops of scalar functions, for the compiler to vectorise. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_MAP_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_MAP_LOOPS_INL_H
#undef UNBENT_MAP_LOOPS_INL_H
#else
#define UNBENT_MAP_LOOPS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <utility>

#include "kernels/cpu/map/steps.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// A column as adjacent elements. A uniform one has only so many.
template <class T>
class Spread {
 public:
  static constexpr int64_t kCopies = 1024 / sizeof(T);

  HWY_INLINE Spread(const Column& column, int64_t count) : column_(column) {
    if (column.mask != Column::kUniform || count <= kUniformCopies) return;
    std::fill_n(copies_, std::min(count, kCopies), *column.at<T>(0));
    column_.data = copies_;
  }

  HWY_INLINE const T* at(int64_t i) const { return column_.at<T>(i); }

 private:
  Column column_;
  alignas(64) T copies_[kCopies];
};

template <class Function, class Out, class... In>
HWY_INLINE void apply_to_each(Out* out, int64_t count, const In*... in) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) out[i] = Function()(in[i]...);
}

template <class Function, class Out, class... In>
HWY_INLINE void apply_in_runs(Out* out, int64_t count, int64_t run, const Spread<In>&... in) {
  for (int64_t i = 0; i < count; i += run)
    apply_to_each<Function>(out + i, std::min(run, count - i), in.at(i)...);
}

template <class Function, class... In, size_t... kArg>
HWY_INLINE void apply_to_columns(const MapStep& step, const Column* columns, void* out, int64_t count,
                                 std::index_sequence<kArg...> /*args*/) {
  const bool all_vary = (columns[step.args[kArg]].mask & ...) == Column::kVarying;
  apply_in_runs<Function>(static_cast<decltype(Function()(In()...))*>(out), count,
                          all_vary ? count : std::min({Spread<In>::kCopies...}),
                          Spread<In>(columns[step.args[kArg]], count)...);
}

/// The loop of `Function`, a scalar function of `In...`.
template <class Function, class... In>
HWY_FLATTEN void scalar_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  apply_to_columns<Function, In...>(step, columns, out, count, std::index_sequence_for<In...>());
}

/// The loop of a lambda that captures nothing.
template <class... In, class Function>
StepLoop loop_of(Function /*function*/) {
  return &scalar_loop<Function, In...>;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
