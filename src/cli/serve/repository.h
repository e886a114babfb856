#pragma once

#include "cli/serve/layout.h"
#include "cli/serve/models.h"

namespace unbent::cli {

/// The models that are being served. Any number of threads may use it, and no load delays a request.
class Repository {
 public:
  struct Options {
    SessionOptions session;
    /// For a model with no instance_group.
    int workers = 1;
    /// By the model's name.
    std::map<std::string, int64_t> batch_rows;
    /// Whether clients may load and unload.
    bool is_controlled = false;
  };

  struct Entry {
    std::string name;
    /// 0 if none has been loaded.
    int64_t version = 0;
    bool is_ready = false;
    /// Why it is not ready.
    std::string reason;
  };

  Repository(const std::string& path, const Options& options)
      : options_(options), layout_(path, options.is_controlled) {}

  bool is_controlled() const { return options_.is_controlled; }
  /// Of the models that are there now, loaded or not.
  std::vector<std::string> names() const { return layout_.names(); }
  std::vector<Entry> index() const;

  /// Reads the model afresh. If that throws Error, whatever was loaded goes on serving.
  void load(const std::string& name);
  void unload(const std::string& name);

  /// The loaded versions of a model, the oldest first.
  ServedModels versions_of(const std::string& name) const;
  ServedModels all() const;

 private:
  ServedModels read(const std::string& name) const;
  Session open(const std::string& path, const SessionOptions& options) const;

  Options options_;
  Layout layout_;
  /// Held throughout a load or an unload.
  std::mutex changing_;
  mutable std::mutex mutex_;
  std::map<std::string, ServedModels> loaded_;
  /// Of the models that were unloaded, or failed to load.
  std::map<std::string, std::vector<Entry>> unavailable_;
};

}  // namespace unbent::cli
