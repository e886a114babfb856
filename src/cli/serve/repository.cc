#include "cli/serve/repository.h"

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/platform/mapped_file.h"
#include "io/external_data.h"
#include "io/file_uses.h"

namespace unbent::cli {
namespace {

void remark(const std::string& model, std::string_view text) {
  fmt::print(stderr, "unbent: model '{}': {}\n", model, text);
}

/// Makes the group say where it really runs. `device` is that of --device.
void place(ModelConfig::InstanceGroup& group, int device, const std::string& model) {
  const bool wants_gpu = group.kind == "KIND_GPU" || !group.gpus.empty();
  const int gpus = wants_gpu ? cuda_device_count() : 0;
  if (wants_gpu && gpus == 0) {
    remark(model, "its instance_group asks for a GPU, and there is none; it runs on the CPU");
    group.gpus.clear();
  } else if (group.kind != "KIND_CPU" && group.gpus.empty()) {
    group.gpus.resize(device != kHost ? 1 : gpus);
    std::iota(group.gpus.begin(), group.gpus.end(), device != kHost ? device : 0);
  }
  group.kind = group.gpus.empty() ? "KIND_CPU" : "KIND_GPU";
}

/// One for each instance.
std::vector<int> devices_of(const std::vector<ModelConfig::InstanceGroup>& groups) {
  std::vector<int> devices;
  for (const ModelConfig::InstanceGroup& group : groups) {
    for (const int64_t device : group.gpus.empty() ? std::vector<int64_t>{kHost} : group.gpus) {
      devices.insert(devices.end(), group.count, static_cast<int>(device));
      if (devices.size() > kMostThreads) fail("instance_group: expected at most {} instances", kMostThreads);
    }
  }
  return devices;
}

}  // namespace

Session Repository::open(const std::string& path, const SessionOptions& options) const {
  files::FileUses uses;
  uses.uses_options(options);
  uses.reads_model(path);
  uses.expect_no_clash();
  // A copy goes on serving when a new version, good or bad, is written over the file.
  if (is_controlled() && files::external_data_of(path).empty())
    return Session::from_bytes(std::string(MappedFile(path).bytes()), options);
  return Session::from_file(path, options);
}

ServedModels Repository::read(const std::string& name) const {
  Layout::Model found = layout_.find(name);
  ModelConfig& config = found.config;
  if (config.instance_groups.empty()) config.instance_groups.push_back({.count = options_.workers});
  for (ModelConfig::InstanceGroup& group : config.instance_groups)
    place(group, options_.session.device, name);
  SessionOptions options = options_.session;
  if (config.threads > 0) options.threads = config.threads;
  const int64_t batch_rows = options_.batch_rows.contains(name) ? options_.batch_rows.at(name) : 0;

  ServedModels versions;
  for (const auto& [version, file] : found.versions) {
    try {
      std::map<int, Session> sessions;
      std::vector<Session> instances;
      for (const int device : devices_of(config.instance_groups)) {
        options.device = device;
        if (!sessions.contains(device)) sessions.emplace(device, open(file, options));
        instances.push_back(sessions.at(device));
      }
      if (found.is_versioned) config.default_model_filename = file.filename();
      const ServedModel::Identity identity{name, version, found.is_versioned};
      versions.push_back(std::make_shared<ServedModel>(identity, config, instances, batch_rows));
    } catch (const Error& error) {
      if (!found.is_versioned) throw;
      fail("version {}: {}", version, error.what());
    }
  }
  if (config.dynamic_batching && versions.back()->signature.max_batch_size() == 0 && batch_rows == 0)
    remark(name, "dynamic_batching joins nothing without a max_batch_size");
  for (const std::string& setting : config.ignored) remark(name, setting + " has no effect");
  return versions;
}

void Repository::load(const std::string& name) {
  const std::lock_guard changing(changing_);
  ServedModels versions;
  try {
    versions = read(name);
  } catch (const Error& error) {
    if (std::ranges::count(names(), name) > 0) {
      const std::lock_guard lock(mutex_);
      unavailable_[name] = {{.name = name, .reason = error.what()}};
    }
    fail("model '{:.200}': {}", name, error.what());
  }
  const std::lock_guard lock(mutex_);
  loaded_[name].swap(versions);
}

void Repository::unload(const std::string& name) {
  const std::lock_guard changing(changing_);
  const ServedModels versions = versions_of(name);
  if (versions.empty() && std::ranges::count(names(), name) == 0)
    fail("model '{:.200}': the repository has no such model", name);
  if (versions.empty()) return;
  const std::lock_guard lock(mutex_);
  loaded_.erase(name);
  unavailable_[name].clear();
  for (const auto& model : versions)
    unavailable_[name].push_back({name, model->id.version, false, "unloaded"});
}

std::vector<Repository::Entry> Repository::index() const {
  std::map<std::string, std::vector<Entry>> by_name;
  for (const std::string& name : names()) by_name[name] = {{.name = name, .reason = "not loaded"}};
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entries] : unavailable_) {
    if (by_name.contains(name)) by_name[name] = entries;
  }
  for (const auto& [name, versions] : loaded_) {
    by_name[name].clear();
    for (const auto& model : versions) by_name[name].push_back({name, model->id.version, true});
  }
  std::vector<Entry> all;
  for (const auto& [name, entries] : by_name) std::ranges::copy(entries, std::back_inserter(all));
  return all;
}

ServedModels Repository::versions_of(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = loaded_.find(name);
  return found != loaded_.end() ? found->second : ServedModels();
}

ServedModels Repository::all() const {
  const std::lock_guard lock(mutex_);
  ServedModels all;
  for (const auto& [name, versions] : loaded_) std::ranges::copy(versions, std::back_inserter(all));
  return all;
}

}  // namespace unbent::cli
