#include "base/cancellation.h"

#include <unbent/cancellable.h>

#include "base/run_control.h"

namespace unbent {

void poll_cancellation() {
  if (RunControl* control = thread_limits().control) control->poll();
}

void cancellable(const RunOptions& options, const std::function<void()>& work) {
  with_control(options, 0, [&](RunControl& /*control*/) { work(); });
}

}  // namespace unbent
