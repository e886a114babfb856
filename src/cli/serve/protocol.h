#pragma once

#include <unbent/session.h>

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
  /// The outputs to give, and whether each goes as binary data.
  std::vector<std::string> outputs;
  std::vector<bool> binary;
  /// 0 means none.
  double timeout_seconds = 0;
};

/// The first `json_bytes` of the body are JSON, and the rest is binary data.
InferRequest parse_request(std::string_view body, size_t json_bytes, const Session& session);

struct InferResponse {
  std::string body;
  /// Set if binary data follows the JSON.
  std::optional<size_t> json_bytes;
};

InferResponse format_response(const std::string& model, const InferRequest& request,
                              const std::vector<Datum>& outputs);

std::string format_metadata(const std::string& model, const Session& session);

/// As a JSON string.
std::string in_quotes(std::string_view text);

}  // namespace unbent::cli
