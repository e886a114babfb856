#include "ops/suppression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <queue>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/elements.h"
#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])),
        area((bottom - top) * (right - left)) {}

  float top, left, bottom, right, area;
};

/// Kept boxes by coordinate, in a fixed number so that the test vectorises. Unused ones have no area.
class KeptBlock {
 public:
  static constexpr int kSize = 32;

  void set(int64_t i, const Box& box) {
    top_[i] = box.top;
    left_[i] = box.left;
    bottom_[i] = box.bottom;
    right_[i] = box.right;
    area_[i] = box.area;
  }

  bool suppresses(Box box, float most_overlap) const {
    int count = 0;
    for (int i = 0; i < kSize; ++i) {
      const float height = least(bottom_[i], box.bottom) - most(top_[i], box.top);
      const float width = least(right_[i], box.right) - most(left_[i], box.left);
      const float shared = height * width;
      count += static_cast<int>(least(height, width) > 0) &
               static_cast<int>(shared / (area_[i] + box.area - shared) > most_overlap);
    }
    return count > 0;
  }

 private:
  // By value: those of the standard library give references, which do not vectorise.
  static float least(float a, float b) { return a < b ? a : b; }
  static float most(float a, float b) { return a > b ? a : b; }

  std::array<float, kSize> top_{}, left_{}, bottom_{}, right_{}, area_{};
};

struct Candidate {
  float score;
  int64_t index;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

/// A heap, since a limit often leaves most of them unvisited.
using Candidates = std::priority_queue<Candidate>;

Candidates candidates_of(const float* scores, int64_t count, const std::optional<double>& threshold) {
  std::vector<Candidate> all;
  for (int64_t i = 0; i < count; ++i) {
    if (threshold ? scores[i] > *threshold : !std::isnan(scores[i])) all.push_back({scores[i], i});
  }
  return Candidates({}, std::move(all));
}

std::vector<int64_t> survivors(const float* boxes, Candidates candidates, int64_t limit, float most_overlap) {
  std::vector<int64_t> kept;
  std::vector<KeptBlock> blocks;
  WorkMeter meter;
  for (; !candidates.empty() && std::ssize(kept) < limit; candidates.pop()) {
    meter.add(1 + std::ssize(blocks));
    const int64_t index = candidates.top().index;
    const Box box(boxes + 4 * index);
    if (std::ranges::any_of(blocks,
                            [&](const KeptBlock& block) { return block.suppresses(box, most_overlap); }))
      continue;
    if (kept.size() % KeptBlock::kSize == 0) blocks.emplace_back();
    blocks.back().set(std::ssize(kept) % KeptBlock::kSize, box);
    kept.push_back(index);
  }
  return kept;
}

}  // namespace

Facts SuppressBoxes::infer(Inference& in) const {
  expect_tensors(in, in.size() > 3 ? 4 : 3);
  for (size_t i = 0; i < in.size(); ++i) {
    const std::string_view what = i == 0 ? "the boxes" : i == 1 ? "the scores" : "a threshold";
    expect_dtype(in[i], DType::F32, what);
    expect_rank(in[i], i < 2 ? 3 : 0, what);
  }
  agree(in, 4, in[0].shape[2], "the number of coordinates of a box");
  agree(in, in[0].shape[0], in[1].shape[0], "the batch size of the scores");
  agree(in, in[0].shape[1], in[1].shape[2], "the number of scores of a class");
  return {tensor_fact(DType::I64, {in.fresh(), 3})};
}

std::vector<Datum> SuppressBoxes::evaluate(const Evaluation& call) const {
  const Tensor boxes = call.dense(0);
  const Tensor scores = call.dense(1);
  const auto most_overlap = static_cast<float>(real_at(call.tensor(2), 0));
  std::optional<double> threshold;
  if (call.inputs.size() > 3) threshold = real_at(call.tensor(3), 0);
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  std::vector<int64_t> found;
  MemoryCharge charge(count * sizeof(Candidate));
  WorkMeter meter;
  for (int64_t row = 0; row * count < scores.count(); ++row) {
    meter.add(count);
    Candidates candidates = candidates_of(scores.data<float>() + row * count, count, threshold);
    const float* image = boxes.data<float>() + row / classes * count * 4;
    const std::vector<int64_t> kept = survivors(image, std::move(candidates), call.size(limit), most_overlap);
    charge.add(3 * kept.size() * sizeof(int64_t));
    for (const int64_t index : kept) {
      found.insert(found.end(), {row / classes, row % classes, index});
    }
  }
  return {Tensor::of({std::ssize(found) / 3, 3}, found)};
}

const Storable kStorable{SuppressBoxes(0)};

}  // namespace unbent::ops
