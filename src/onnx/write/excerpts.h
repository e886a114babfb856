#pragma once

#include <unbent/session.h>

#include <set>

#include "onnx/read/tensor_proto.h"

namespace unbent::onnx {

/// Cuts runnable pieces out of a model, in its own nodes and names.
class Excerpts {
 public:
  using Names = std::vector<std::string>;

  struct Excerpt {
    /// A ModelProto that needs no other file.
    std::string bytes;
    Feed feed;
    /// The names of its nodes, constants aside.
    Names nodes;
  };

  /// `model` is a ModelProto that loads. It and `tensors` must outlive this.
  Excerpts(std::string_view model, TensorReader& tensors);

  /// The main graph's nodes, which positions count in running order.
  size_t size() const { return nodes_.size(); }

  /// The values that nodes before `position` compute from the inputs, and that are outputs or are
  /// used from `position` on.
  Names crossing(size_t position) const;

  /// What it takes to compute `outputs` from the values that are `given`. Those that are not inputs of
  /// the model get fixed shapes, and become constants if they look like sizes.
  Excerpt cut(const Feed& given, const Names& outputs) const;

 private:
  struct Node {
    std::string_view bytes;
    /// Its subgraphs' too.
    std::vector<std::string_view> uses;
    std::vector<std::string_view> outputs;
    bool is_static = false;
  };

  void sort(std::vector<Node> nodes);
  std::string self_contained(std::string_view initializer) const;

  std::string_view model_;
  TensorReader& tensors_;
  std::vector<Node> nodes_;
  std::map<std::string_view, size_t> producers_;
  std::map<std::string_view, std::string_view> inputs_;
  std::map<std::string_view, std::string_view> initializers_;
  std::set<std::string_view> outputs_;
};

}  // namespace unbent::onnx
