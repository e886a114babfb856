#pragma once

#include <map>
#include <set>

#include "ops/movement.h"
#include "passes/batching/batching.h"
#include "passes/batching/table.h"

namespace unbent::passes::batching {

/// Goes through a graph in order, and works out a Table for each value.
class Walk {
 public:
  Walk(const Graph& graph, Dim rows, std::optional<Dim> length);

  std::vector<Verdict> run(const Values& masks);
  const Dims& conditions() const { return conditions_; }

  // For the rules.
  const Graph& graph() const { return graph_; }
  const Table& table(const Value* value);
  const Dim& rows() const { return rows_; }
  /// 0 if nothing is padded.
  Dim length() const { return length_.value_or(0); }
  bool is_length(const Dim& size) const { return size == length_; }
  /// Whether it is the same alone.
  bool is_fixed(const Dim& size) const;
  /// Whether it depends on the number of rows, and whether it surely does not: one that data decide may.
  bool counts_rows(const Dim& size) const;
  bool lacks_rows(const Dim& size) const;
  /// Whether its counters account for all of the shape that is not fixed. They do not if two operands count
  /// along one axis in different orders.
  bool fits(const Layout& layout, const Dims& shape) const;
  /// Of a size in the batch.
  Range range_of(const Dim& size) const;
  /// A node has one such condition at most, whatever the masks.
  void require(const Node& node, const Dim& truth);
  /// A bound on an attention's scores that takes long to find.
  double close_score_bound(const Node& attention);

 private:
  /// From best to worst. A node's is at least that of all that it needs.
  enum class Standing : uint8_t { Followed, Lost, Mixed };

  struct Finding {
    Standing standing = Standing::Followed;
    /// If it is followed.
    Table table;
    /// Empty if it is the same alone.
    std::string reason;
  };

  Finding of_parameter(const Value* parameter, bool is_mask) const;
  const Finding& finding(const Value* value);
  bool is_of_inputs(int symbol) const;
  bool may_have_rows_first(const Value* result) const;
  std::string about(const Node& node, std::string_view what) const;
  Finding worst_need(const Node& node);
  Finding lost(const Node& node, std::string reason);
  void note_effects(const Node& node, const Finding& worst);
  void visit(const Node& node);
  Verdict judge(const Value* result);

  const Graph& graph_;
  Dim rows_;
  std::optional<Dim> length_;
  Dims conditions_;
  std::set<const Node*> has_condition_;
  std::map<const Value*, Finding> findings_;
  std::map<const Node*, double> close_bounds_;
  /// Why a feed that is refused alone might not be in a batch, if it might.
  std::string doubted_check_;
};

// In across.cc.
bool works_across_rows(const Walk& walk, const Node& node);

// The rules, for a node whose needs are all followed and that does not combine rows. Each gives a table for
// every output, or none if it cannot follow the node.
using Tables = std::vector<Table>;

// In elements.cc.
Tables follow(Walk& walk, const Node& node);
/// The node's inputs, broadcast to one layout, if they have one. `to` says where each input's axes go.
std::optional<Tables> aligned(Walk& walk, const Values& inputs, const std::vector<std::vector<int>>& to,
                              const Dims& shape);

// In lines.cc.
Tables follow_reduce(Walk& walk, const Node& node);
Tables follow_arg_reduce(Walk& walk, const Node& node);
Tables follow_scan(Walk& walk, const Node& node);
Tables follow_softmax(Walk& walk, const Node& node);
Tables follow_matmul(Walk& walk, const Node& node);
Tables follow_attention(Walk& walk, const Node& node);

// In picks.cc.
Tables follow_slice(Walk& walk, const Node& node);
Tables follow_gather(Walk& walk, const Node& node);

}  // namespace unbent::passes::batching
