#include "runtime/program.h"

#include "base/platform/mapped_file.h"
#include "runtime/context.h"

namespace unbent {
namespace {

class ProgramExecutable final : public Executable {
 public:
  explicit ProgramExecutable(Program program) : program_(std::move(program)) {
    for (const Program::Slot& slot : program_.slots) {
      if (slot.constant && is_mapped(*slot.constant)) mapped_.push_back(*slot.constant);
    }
  }
  ProgramExecutable(const ProgramExecutable&) = delete;
  ProgramExecutable& operator=(const ProgramExecutable&) = delete;

  ~ProgramExecutable() override {
    for (const std::atomic<Context*>& place : idle_) delete place.load();
  }

  std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control) const override {
    return run_into(inputs, {}, control);
  }

  std::vector<Datum> run_into(std::span<const Datum> inputs, std::span<const Tensor* const> buffers,
                              RunControl& control) const override {
    for (const Tensor& table : mapped_) expect_unchanged(table);
    const auto put_back = [this](Context* context) { keep(context); };
    const std::unique_ptr<Context, decltype(put_back)> context(take(), put_back);
    return context->run(inputs, buffers, control);
  }

 private:
  Context* take() const {
    for (std::atomic<Context*>& place : idle_) {
      if (Context* context = place.exchange(nullptr, std::memory_order_acquire)) return context;
    }
    return new Context(program_, running_once_);
  }

  void keep(Context* context) const {
    for (std::atomic<Context*>& place : idle_) {
      Context* vacant = nullptr;
      if (place.compare_exchange_strong(vacant, context, std::memory_order_release)) return;
    }
    delete context;
  }

  Program program_;
  std::vector<Tensor> mapped_;
  mutable WorkMutex running_once_;
  /// No lock, which a fork could leave held.
  mutable std::array<std::atomic<Context*>, 64> idle_{};
};

}  // namespace

std::shared_ptr<const Executable> make_executable(Program program) {
  return std::make_shared<ProgramExecutable>(std::move(program));
}

}  // namespace unbent
