#pragma once

#include <unbent/session.h>

#include "cli/flags.h"

namespace unbent::cli {

/// --stream and --chunk.
class StreamFlags {
 public:
  void declare(Flags& flags);
  bool is_given() const { return !axes_.empty(); }

  /// Pushes the feed a chunk at a time, and joins what comes back of each chosen output.
  std::vector<Datum> run(const Session& session, const Feed& feed, const std::vector<ValueInfo>& chosen,
                         const RunOptions& options) const;

 private:
  std::vector<std::string> axes_;
  int chunk_ = 1;
};

}  // namespace unbent::cli
