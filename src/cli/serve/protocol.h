#pragma once

#include "cli/serve/signature.h"

// The bodies of the Open Inference Protocol (KServe v2), with Triton's binary tensors.

namespace unbent::cli {

/// Ends a request with this HTTP status. Any other Error is a 400.
class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message) : Error(message), status(status) {}

  int status;
};

struct InferRequest {
  std::optional<std::string> id;
  Feed feed;
  /// The outputs to give, whether each goes as binary data, and its count of classes or 0.
  std::vector<std::string> outputs;
  std::vector<bool> binary;
  std::vector<uint64_t> classes;
  /// 0 means none.
  double timeout_seconds = 0;
};

/// The first `json_bytes` of the body are JSON, and the rest is binary data. With none, the body is the
/// elements of the only input.
InferRequest parse_request(std::string_view body, size_t json_bytes, const Signature& signature);

/// For the index: whether only the models that are ready are wanted.
bool parse_index_request(std::string_view body);
/// For a load or an unload. Throws Error if it brings a configuration or files of its own.
void expect_plain_change(std::string_view body);

struct InferResponse {
  std::string body;
  /// Set if binary data follows the JSON.
  std::optional<size_t> json_bytes;
};

InferResponse format_response(const std::string& model, int64_t version, const InferRequest& request,
                              const std::vector<Datum>& outputs);

/// JSON has no NaN or infinity; for those, it gives the words that Python's parser takes.
std::string element_text(const Tensor& tensor, int64_t at);

/// As a JSON string.
std::string in_quotes(std::string_view text);

}  // namespace unbent::cli
