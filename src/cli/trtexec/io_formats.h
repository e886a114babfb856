#pragma once

#include <unbent/session.h>

namespace unbent::cli {

/// How a raw file holds an input, as one entry of --inputIOFormats says.
struct IoFormat {
  struct Layout {
    std::string_view name;
    /// The axes that follow the channels, or 0 for row-major order.
    int spatial_axes = 0;
    /// The channels are padded to a multiple of this.
    int64_t vector = 1;
    /// If not, each `vector` of channels is stored together for each position.
    bool channels_last = false;
  };

  /// None means the model's.
  std::optional<DType> dtype;
  Layout layout;

  /// Gives the input in the model's type and in row-major order.
  Datum read(const std::string& path, const ValueInfo& input) const;
};

/// Takes [TYPE:]LAYOUT[+LAYOUT],... and throws Error for anything else.
std::vector<IoFormat> parse_io_formats(const std::string& text);

}  // namespace unbent::cli
