#pragma once

#include <unbent/session.h>

namespace unbent {

/// Calls `work`. All that it asks of Unbent on this thread, such as a load, heeds the timeout,
/// `terminate` and `interrupted` of `options` as a run does. If one of them stops it, `work` is
/// unwound past its handlers of std::exception, and this throws Cancelled.
void cancellable(const RunOptions& options, const std::function<void()>& work);

}  // namespace unbent
