#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// The 32-bit MurmurHash3 of the bytes of each string, or of each number of 4 or 8 bytes, as int32 or uint32.
struct MurmurHash final : Op {
  MurmurHash(int64_t seed, DType dtype) : seed(seed), dtype(dtype) {}

  std::string_view name() const override { return "MurmurHash"; }
  void fields(Fields& f) override { f("seed", seed)("dtype", dtype); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }

  int64_t seed;
  DType dtype;
};

}  // namespace unbent::ops
