#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Float64 numbers, uniform in [0, 1) or standard normal. No inputs. Each evaluation continues one stream,
/// which a seed makes repeatable from session to session.
class Random final : public Op {
 public:
  enum class Distribution : uint8_t { Uniform, Normal };
  friend constexpr auto names_of(Distribution /*any*/) { return name_list("uniform", "normal"); }

  Random(Distribution distribution, Dims shape, std::optional<uint32_t> seed);

  std::string_view name() const override { return "Random"; }
  void fields(Fields& f) override { f("distribution", distribution_)("shape", shape_); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool is_deterministic() const override { return false; }

 private:
  struct Stream;

  Distribution distribution_;
  Dims shape_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace unbent::ops
