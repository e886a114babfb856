#pragma once

#include <unbent/session.h>

#include "cli/json.h"

// The lines and files of trtexec, in its words, which people's scripts look for.

namespace unbent::cli {

struct Run {
  /// Seconds since the measuring began.
  double start;
  double seconds;
};

/// Prints a line of the log, after the date and "[I]".
void inform(std::string_view text);

Json summarise(const std::vector<Run>& runs, const std::vector<double>& percentiles);
void print_summary(const Json& summary);
Json times_to_json(const std::vector<Run>& runs);

/// Takes what Profile::to_json gives.
Json profile_to_json(const Json& profile);
/// Takes what `profile_to_json` gives.
void print_profile(const Json& layers);

Json layers_to_json(const Session& session, const Inspection& inspection);
Json outputs_to_json(const Session& session, const std::vector<Datum>& outputs);

}  // namespace unbent::cli
