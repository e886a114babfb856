#pragma once

#include "backends/cuda/rounding.h"
#include "ops/attention.h"
#include "passes/rewriter.h"

namespace unbent::cuda {

/// An Attention that may also rotate its queries, and write the newest keys and values into their caches.
///
/// Inputs: those of `plain`; with `query_pairs`, the cosines and sines of the queries; with `key_pairs`,
/// those of the new keys; and with `appends`, the new keys and values. Those are the last rows of k and v,
/// which Appends left unwritten.
struct AttentionOp final : Op {
  std::string_view name() const override { return "Attention"; }
  void fields(Fields& f) override {
    f("", plain)("", rounding)("query_pairs", query_pairs, 0)("key_pairs", key_pairs, 0);
    f("interleaved", interleaved)("appends", appends)("shape", shape);
  }
  Facts infer(Inference& /*in*/) const override { return {{.dtype = DType::F32, .shape = shape}}; }
  bool may_fold() const override { return false; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }

  ops::Attention plain;
  Rounding rounding = Rounding::None;
  int query_pairs = 0;
  int key_pairs = 0;
  bool interleaved = false;
  bool appends = false;
  Dims shape;
};

/// Makes an AttentionOp of each Attention that the kernels take, and one Map of each Rotary that is left.
void fuse_attention(passes::Rewriter& rewriter, Rounding asked);

}  // namespace unbent::cuda
