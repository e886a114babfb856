#pragma once

#include <map>
#include <optional>
#include <string>

// The file that holds tuning results. docs/kernels.md gives its format.

namespace unbent::cpu {

/// The fastest candidate for each kernel and shape.
using Timings = std::map<std::string, int, std::less<>>;

/// The processor and the target, as a cache names them.
std::string describe_machine();

/// Empty if there is no such file. Nothing if it is damaged, or of another version or machine.
std::optional<Timings> read_timings(const std::string& path, std::string_view machine);

/// Replaces the file in one step, so that no reader sees a part of it. Throws Error if it cannot.
void write_timings(const std::string& path, std::string_view machine, const Timings& timings);

}  // namespace unbent::cpu
