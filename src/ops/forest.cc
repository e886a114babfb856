#include "ops/forest.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/inference.h"
#include "ops/strided.h"

namespace unbent::ops {
namespace {

bool passes(const Forest::Branch& branch, double value) {
  using enum Forest::Test;
  if (branch.nan_is_true && std::isnan(value)) return true;
  switch (branch.test) {
    case AtMost:
      return value <= branch.threshold;
    case Below:
      return value < branch.threshold;
    case AtLeast:
      return value >= branch.threshold;
    case Above:
      return value > branch.threshold;
    case Equal:
      return value == branch.threshold;
    case Unequal:
      return value != branch.threshold;
    default:
      return std::ranges::count(branch.members, value) > 0;
  }
}

int64_t leaf_of(const Forest& forest, int64_t link, const double* features, WorkMeter& meter) {
  meter.add();
  for (size_t depth = 0; link >= 0; ++depth) {
    if (depth == forest.branches.size()) fail("the branches of a tree form a cycle");
    const Forest::Branch& branch = forest.branches[link];
    meter.add();
    link = passes(branch, features[branch.feature]) ? branch.if_true : branch.if_false;
  }
  return ~link;
}

}  // namespace

FindLeaves::FindLeaves(Forest forest) : forest_(std::move(forest)) {
  const auto check = [&](int64_t link) {
    if (link >= std::ssize(forest_.branches))
      fail("a tree refers to node {}, of {}", link, forest_.branches.size());
  };
  std::ranges::for_each(forest_.roots, check);
  std::vector<int64_t> words = forest_.roots;
  words.insert(words.begin(), std::ssize(forest_.roots));
  for (const Forest::Branch& branch : forest_.branches) {
    check(std::max(branch.if_true, branch.if_false));
    if (branch.feature < 0) fail("a tree tests feature {}", branch.feature);
    last_feature_ = std::max(last_feature_, branch.feature);
    words.insert(words.end(), {static_cast<int64_t>(branch.test), branch.nan_is_true ? 1 : 0, branch.feature,
                               std::bit_cast<int64_t>(branch.threshold), branch.if_true, branch.if_false,
                               std::ssize(branch.members)});
    for (const double member : branch.members) words.push_back(std::bit_cast<int64_t>(member));
  }
  digest_ = digest_of(words.data(), words.size() * sizeof(int64_t));
}

void FindLeaves::fields(Fields& f) {
  std::string digest = fmt::format("{:016x}{:016x}", digest_.high, digest_.low);
  f("forest", digest);
}

Facts FindLeaves::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_numbers(in[0]);
  expect_rank(in[0], 2, "the features");
  in.require(less(last_feature_, in[0].shape[1]), "a tree tests feature {}, of {}",
             {last_feature_, in[0].shape[1]});
  return {tensor_fact(DType::I64, {in[0].shape[0], std::ssize(forest_.roots)})};
}

std::vector<Datum> FindLeaves::evaluate(const Evaluation& call) const {
  const Tensor features = converted(call.tensor(0), DType::F64);
  const int64_t width = call.tensor(0).shape()[1];
  const int64_t trees = std::ssize(forest_.roots);
  const Tensor out = call.allocate();
  WorkMeter meter;
  for (int64_t i = 0; i < out.count(); ++i) {
    out.data<int64_t>()[i] =
        leaf_of(forest_, forest_.roots[i % trees], features.data<double>() + i / trees * width, meter);
  }
  return {out};
}

}  // namespace unbent::ops
