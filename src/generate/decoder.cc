#include "generate/decoder.h"

#include "compile/driver.h"
#include "compile/feed.h"
#include "generate/step_model.h"

namespace unbent::generation {

Step::Step(onnx::Model model, const Stages& whole)
    // The session's compiler holds the packed weights, and outlives this.
    : stages_(std::move(model), {std::shared_ptr<void>(), &whole.compiler()}, false) {
  for (const onnx::Port& input : stages_.model().graph.inputs) inputs_.insert(input.declared.name);
}

std::vector<Datum> Step::run(const Feed& feed, std::span<const Tensor* const> buffers, RunControl& control) {
  return run_stages(stages_, order_feed(stages_.model(), feed), control, buffers);
}

Decoder::Decoder(const Stages& whole, const DecoderNames& names)
    : model(whole.model()), ports(find_ports(model, names)) {
  whole.expect_files_unchanged();
  onnx::Model cached = with_branch(model, ports, true);
  classify_caches(cached, ports);
  later = std::make_unique<Step>(step_model(std::move(cached), ports, true), whole);
  if (ports.find(Role::UsesCache) == nullptr) return;
  first = std::make_unique<Step>(step_model(with_branch(model, ports, false), ports, false), whole);
  // The branch that reads a cache may have no mask, and would then be wrong without failing.
  extends_by_one = true;
}

std::shared_ptr<const Decoder> Decoders::find_or_make(const DecoderNames& names) {
  return cache_.find_or_make(
      names, {}, [&]() -> Cache::Guarded { return {{}, std::make_shared<const Decoder>(stages_, names)}; });
}

}  // namespace unbent::generation
