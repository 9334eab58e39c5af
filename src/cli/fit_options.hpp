#pragma once

#include <string>

#include "commands.hpp"
#include "gvi/models/model.hpp"
#include "gvi/models/setting_list.hpp"

namespace gvi::cli {

/// The options that `fit` and `tune` share.
struct FitArguments {
  std::string data;
  std::string output;
  ReadOptions read;
  EncodingOptions columns;
  Settings settings;
  RunOptions run;
  std::string prior_from;
  int threads = 0;
};

/// "--batch-size" for batch_size.
std::string flag_of(const SettingInfo& setting);

void add_fit_options(CLI::App& app, FitArguments& arguments);

/// Refuses an option that this kind of model would ignore.
void refuse_unread_settings(const CLI::App& app, const Settings& settings);

/// The `gvi fit` command line that gives these settings, with the other options as they were given.
std::string fit_command_line(const CLI::App& app, const FitArguments& arguments,
                             const Settings& settings);

}  // namespace gvi::cli
