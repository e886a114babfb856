#include "cli/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>

namespace unbent::cli {
namespace {

std::string check_not_negative(const std::string& text) {
  const double value = std::strtod(text.c_str(), nullptr);
  return std::isfinite(value) && value >= 0 ? "" : "expected a number that is not negative, found " + text;
}

template <class Number>
void add_number(CLI::App& app, const char* name, const char* placeholder, Number& value, const char* help) {
  CLI::Option* option = app.add_option(name, value, help)->type_name(placeholder)->check(check_not_negative);
  if (value != 0) option->capture_default_str();
}

}  // namespace

void Flags::positional(const char* name, std::string& value, const char* help) {
  app_->add_option(name, value, help)->required()->type_name("");
}

void Flags::flag(const char* name, bool& value, const char* help) {
  app_->add_flag_callback(name, [&value] { value = true; }, help);
}

void Flags::option(const char* name, const char* placeholder, std::string& value, const char* help) {
  app_->add_option(name, value, help)->type_name(placeholder)->capture_default_str();
}

void Flags::option(const char* name, const char* placeholder, std::vector<std::string>& values,
                   const char* help) {
  app_->add_option(name, values, help)->type_name(placeholder);
}

void Flags::option(const char* name, const char* placeholder, int& value, const char* help) {
  add_number(*app_, name, placeholder, value, help);
}

void Flags::option(const char* name, const char* placeholder, double& value, const char* help) {
  add_number(*app_, name, placeholder, value, help);
}

void Flags::ordered(const char* name, const char* placeholder, NamedValues& given, const char* help) {
  const auto add = [name, &given](const std::string& value) { given.emplace_back(name, value); };
  app_->add_option_function<std::string>(name, add, help)->type_name(placeholder)->trigger_on_parse();
}

void Flags::size(const char* name, size_t& bytes, const char* help) {
  app_->add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(false).description(""))
      ->transform([](const std::string& text) {
        if (const std::string fault = check_not_negative(text); !fault.empty())
          throw CLI::ValidationError(fault);
        return text;
      })
      ->type_name("SIZE");
}

void Flags::tolerate(const std::string& name, std::vector<std::string>& given) {
  app_->add_flag(name)->group("")->each([name, &given](const std::string&) { given.push_back(name); });
}

void Flags::footer(const char* text) { app_->footer(text); }

Invocation parse(std::span<const Subcommand> subcommands, int argc, const char* const* argv) {
  CLI::App app("Runs ONNX models as they were exported.", "unbent");
  app.set_version_flag("--version", "unbent " UNBENT_VERSION);
  app.require_subcommand(0, 1);
  Invocation invocation;
  for (const Subcommand& subcommand : subcommands) {
    CLI::App* parser = app.add_subcommand(subcommand.name, subcommand.summary);
    Flags flags(*parser);
    parser->callback([&invocation, action = subcommand.declare(flags)] { invocation.action = action; });
    flags.flag("--json", invocation.json, "Print the report, or the error, as one JSON object");
  }
  try {
    app.parse(argc, argv);
    if (invocation.action) return invocation;
    std::cerr << app.help();
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return {[](bool) { return kSuccess; }};
  }
  return {[](bool) { return kFailure; }};
}

}  // namespace unbent::cli
