// Traces a wrong result to a few of the model's nodes. Each trial compiles a piece of the model
// as a user would, so the fusions within it stay as they are.

#include "bisect/bisect.h"

#include <unbent/compare.h>

#include "base/platform/float_mode.h"
#include "compile/driver.h"
#include "compile/feed.h"
#include "onnx/read/model_files.h"
#include "onnx/read/reader.h"

namespace unbent {
namespace bisecting {
namespace {

using onnx::Excerpts;

/// The reference's values at a position, from which a later position is reached without starting over.
struct Checkpoint {
  size_t position = 0;
  Feed values;
};

class Search {
 public:
  Search(const Excerpts& model, const Feed& feed, const Trial& trial)
      : model_(model), feed_(feed), trial_(trial) {}

  Checkpoint advance(const Checkpoint& from, size_t position) const {
    Checkpoint to{position, feed_};
    const Excerpts::Names names = model_.crossing(position);
    if (!names.empty()) to.values.merge(trial_.answers(model_.cut(from.values, names)));
    return to;
  }

  std::optional<Trial::Mismatch> check(const Feed& given, const Excerpts::Names& outputs,
                                       const Feed& answers) const {
    return outputs.empty() ? std::nullopt : trial_.check(model_.cut(given, outputs), trial_.suspect, answers);
  }

  /// The end of the shortest run of nodes from the start that goes wrong; `end` is one that does.
  Checkpoint find_end(Checkpoint end) const {
    for (Checkpoint right{0, feed_}; right.position + 1 < end.position;) {
      Checkpoint middle = advance(right, (right.position + end.position) / 2);
      (check(feed_, model_.crossing(middle.position), middle.values) ? end : right) = std::move(middle);
    }
    return end;
  }

  /// The latest start from which `outputs` still go wrong.
  Checkpoint find_start(const Checkpoint& end, const Excerpts::Names& outputs) const {
    Checkpoint start{0, feed_};
    for (size_t too_late = end.position; start.position + 1 < too_late;) {
      Checkpoint middle = advance(start, (start.position + too_late) / 2);
      if (check(middle.values, outputs, end.values)) {
        start = std::move(middle);
      } else {
        too_late = middle.position;
      }
    }
    return start;
  }

 private:
  const Excerpts& model_;
  const Feed& feed_;
  const Trial& trial_;
};

}  // namespace

Feed Trial::outputs(const Excerpts::Excerpt& excerpt, std::shared_ptr<const Compiler> compiler) const {
  Feed named;
  with_control(run, options.memory_limit, [&](RunControl& control) {
    Stages stages(onnx::read_model_bytes(share(excerpt.bytes), options), std::move(compiler), false);
    std::vector<Datum> values = run_stages(stages, order_feed(stages.model(), excerpt.feed), control);
    for (size_t i = 0; i < values.size(); ++i)
      named[stages.model().graph.outputs[i].declared.name] = std::move(values[i]);
  });
  return named;
}

Feed Trial::answers(const Excerpts::Excerpt& excerpt) const {
  return outputs(excerpt, std::make_shared<Compiler>(SessionOptions{.threads = 1, .reference = true}));
}

std::optional<Trial::Mismatch> Trial::check(const Excerpts::Excerpt& excerpt,
                                            std::shared_ptr<const Compiler> compiler,
                                            const Feed& expected) const {
  try {
    for (const auto& [name, found] : outputs(excerpt, std::move(compiler))) {
      const Comparison comparison = compare(found, expected.at(name), tolerance);
      if (!comparison.mismatch.empty())
        return Mismatch{name, fmt::format("'{}': {}", name, comparison.mismatch)};
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& error) {
    return Mismatch{"", error.what()};
  }
  return std::nullopt;
}

std::optional<Fault> find_fault(const Excerpts& model, const Feed& feed, const Trial& trial) {
  const Search search(model, feed, trial);
  Checkpoint end = search.advance({0, feed}, model.size());
  if (!search.check(feed, model.crossing(end.position), end.values)) return std::nullopt;
  end = search.find_end(std::move(end));

  Excerpts::Names outputs = model.crossing(end.position);
  const std::string wrong = search.check(feed, outputs, end.values).value_or(Trial::Mismatch()).output;
  if (!wrong.empty() && search.check(feed, {wrong}, end.values)) outputs = {wrong};

  Excerpts::Excerpt smallest = model.cut(search.find_start(end, outputs).values, outputs);
  Fault fault{.mismatch = trial.check(smallest, trial.suspect, end.values).value_or(Trial::Mismatch()).text};
  blame(smallest, end.values, trial, fault);
  fault.model = std::move(smallest.bytes);
  fault.nodes = std::move(smallest.nodes);
  fault.io = std::move(smallest.feed);
  for (const std::string& output : outputs) fault.io[output] = end.values.at(output);
  return fault;
}

}  // namespace bisecting

std::optional<Fault> bisect(const std::string& path, const Feed& feed, const SessionOptions& options,
                            double tolerance, const RunOptions& run) {
  const DefaultFloatMode mode;
  if (!options.weights.empty()) fail("bisecting takes the weights from the model's files: supply no others");
  // What is wrong with the file or the feed is reported as in any run.
  order_feed(onnx::read_model_file(path, options), feed);
  onnx::ModelFiles files;
  const SharedBytes file = files.open_model(path);
  onnx::TensorReader tensors(file.owner, files);
  // The reference has no such zeros, and the outputs of an excerpt are not the model's.
  SessionOptions suspect = options;
  suspect.skip_padding = false;
  return find_fault(onnx::Excerpts(file.bytes, tensors), feed,
                    bisecting::Trial{std::make_shared<Compiler>(suspect), suspect, tolerance, run});
}

}  // namespace unbent
