#pragma once

#include "cli/serve/models.h"

namespace unbent::cli {

/// In Prometheus's text format.
std::string format_metrics(const ServedModels& models);

}  // namespace unbent::cli
