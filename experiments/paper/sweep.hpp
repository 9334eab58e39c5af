#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plot/plot.hpp"

namespace gvi::experiments {

struct Context {
  std::string name;  // of the experiment, and of its folder
  std::filesystem::path data_dir = "data/uci";
  std::filesystem::path out = "results";
  bool quick = false;
  bool full = false;
  int shard = 0;  // from 0
  int shards = 1;
  int jobs = 1;

  /// Picks by the protocol's size.
  template <class T>
  T size(const T& when_quick, const T& usual, const std::optional<T>& when_full = {}) const {
    return quick ? when_quick : full ? when_full.value_or(usual) : usual;
  }
  std::filesystem::path folder() const { return out / name; }
};

using Keys = std::map<std::string, std::string>;
using Metrics = std::map<std::string, double>;

/// One fit. Its keys are all that it depends on; "seed" tells repeats apart, and is also the split.
struct Run {
  Keys keys;
  std::function<Metrics()> run;
};

struct Estimate {
  double mean;
  double error;  // the mean's standard error
  int count;
};

class Results {
 public:
  struct Row {
    Keys keys;
    Metrics metrics;  // empty if the fit failed
  };

  Results(Context context, std::vector<Row> rows);

  /// Over the runs that have all of `filter`'s keys.
  plot::Values values(const std::string& metric, const Keys& filter) const;
  Estimate estimate(const std::string& metric, const Keys& filter) const;
  double mean(const std::string& metric, const Keys& filter) const {
    return estimate(metric, filter).mean;
  }
  /// The metric, with standard errors, as the key `along` takes each of `levels`.
  plot::Series series(const std::string& metric, Keys filter, const std::string& along,
                      const std::vector<std::string>& levels, plot::Series style) const;

  /// Prints a claim as holding or not, and adds it to claims.md.
  void claim(bool holds, const std::string& statement, const std::string& evidence) const;
  void figure(const std::vector<plot::Panel>& panels, int columns,
              const std::string& suffix = "") const;

 private:
  Context context_;
  std::vector<Row> rows_;
};

/// Does this shard's runs that have no file yet. Once every run has one, writes runs.csv and
/// summary.csv, and returns them all.
std::optional<Results> sweep(const Context& context, const std::vector<Run>& runs);

/// The shortest text for a number, as keys have it.
std::string key(double value);

}  // namespace gvi::experiments
