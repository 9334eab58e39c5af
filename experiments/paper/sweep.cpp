#include "paper/sweep.hpp"

#include <ATen/Parallel.h>
#include <c10/util/hash.h>
#include <spdlog/fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <atomic>
#include <fstream>
#include <future>
#include <numeric>
#include <set>

#include "gvi/data/output.hpp"
#include "gvi/piece.hpp"

namespace gvi::experiments {
namespace {

/// Each run has a file of its own, written in one step, so shards and interruptions cannot clash.
std::filesystem::path file_of(const Context& context, const Keys& keys) {
  return context.folder() / "runs" /
         c10::sha1(fmt::format("{}", fmt::join(keys, ","))).str().substr(0, 20);
}

void perform(const Context& context, const Run& run) {
  std::string lines;
  try {
    for (const auto& [name, value] : run.run()) lines += fmt::format("{} {}\n", name, value);
  } catch (const NumericalError& error) {
    spdlog::warn("{} failed: {}", run.keys, error.what());
  }
  OutputFile(file_of(context, run.keys)).write(lines).commit();
}

Metrics read_metrics(const std::filesystem::path& path) {
  std::ifstream file(path);
  Metrics metrics;
  for (std::string name, value; file >> name >> value;)
    metrics[name] = std::strtod(value.c_str(), nullptr);
  return metrics;
}

void write_tables(const Context& context, const std::vector<Results::Row>& rows,
                  const Results& results) {
  std::set<std::string> keys;
  std::set<std::string> metrics;
  for (const auto& row : rows) {
    for (const auto& entry : row.keys) keys.insert(entry.first);
    for (const auto& entry : row.metrics) metrics.insert(entry.first);
  }
  keys.erase("seed");
  std::string all =
      fmt::format("{},seed,failed,{}\n", fmt::join(keys, ","), fmt::join(metrics, ","));
  std::string summary = fmt::format("{},runs,failed", fmt::join(keys, ","));
  for (const std::string& metric : metrics) summary += fmt::format(",{0},{0}_se", metric);
  std::set<Keys> groups;
  for (const auto& row : rows) {
    Keys group = row.keys;
    const std::string seed = group.extract("seed").mapped();
    std::string settings;
    for (const std::string& name : keys)
      settings += (group.contains(name) ? group[name] : "") + ",";
    all += fmt::format("{}{},{:d}", settings, seed, row.metrics.empty());
    for (const std::string& metric : metrics) {
      all += row.metrics.contains(metric) ? fmt::format(",{:.9g}", row.metrics.at(metric)) : ",";
    }
    all += '\n';
    if (!groups.insert(group).second) continue;
    const auto count = [&](bool failed_only) {
      return std::ranges::count_if(rows, [&](const auto& other) {
        return std::ranges::includes(other.keys, group) && (!failed_only || other.metrics.empty());
      });
    };
    summary += fmt::format("\n{}{},{}", settings, count(false), count(true));
    for (const std::string& metric : metrics) {
      const auto [mean, error, seen] = results.estimate(metric, group);
      summary += seen == 0   ? ",,"
                 : seen == 1 ? fmt::format(",{:.5g},", mean)
                             : fmt::format(",{:.5g},{:.2g}", mean, error);
    }
  }
  OutputFile(context.folder() / "runs.csv").write(all).commit();
  OutputFile(context.folder() / "summary.csv").write(summary + '\n').commit();
}

}  // namespace

std::string key(double value) { return fmt::format("{:g}", value); }

Results::Results(Context context, std::vector<Row> rows)
    : context_(std::move(context)), rows_(std::move(rows)) {
  OutputFile(context_.folder() / "claims.md").write("").commit();
}

plot::Values Results::values(const std::string& metric, const Keys& filter) const {
  plot::Values found;
  for (const auto& [keys, metrics] : rows_) {
    if (std::ranges::includes(keys, filter) && metrics.contains(metric))
      found.push_back(metrics.at(metric));
  }
  return found;
}

Estimate Results::estimate(const std::string& metric, const Keys& filter) const {
  const plot::Values found = values(metric, filter);
  const auto n = static_cast<double>(found.size());
  const double mean = std::reduce(found.begin(), found.end()) / n;
  double squares = 0;
  for (const double value : found) squares += (value - mean) * (value - mean);
  return {.mean = mean,
          .error = n > 1 ? std::sqrt(squares / (n * (n - 1))) : 0,
          .count = static_cast<int>(n)};
}

plot::Series Results::series(const std::string& metric, Keys filter, const std::string& along,
                             const std::vector<std::string>& levels, plot::Series style) const {
  const bool placed = !style.x.empty();
  for (const std::string& level : levels) {
    filter[along] = level;
    const auto [mean, error, count] = estimate(metric, filter);
    if (!placed) style.x.push_back(std::stod(level));
    style.y.push_back(mean);
    style.lower.push_back(mean - error);
    style.upper.push_back(mean + error);
  }
  return style;
}

void Results::claim(bool holds, const std::string& statement, const std::string& evidence) const {
  const std::string line =
      fmt::format("- **{}**: {} ({})\n", holds ? "Holds" : "Does not hold", statement, evidence);
  fmt::print("{}", line);
  std::ofstream(context_.folder() / "claims.md", std::ios::app) << line;
}

void Results::figure(const std::vector<plot::Panel>& panels, int columns,
                     const std::string& suffix) const {
  OutputFile(context_.folder() / (context_.name + suffix + ".svg"))
      .write(plot::svg(panels, columns))
      .commit();
}

std::optional<Results> sweep(const Context& context, const std::vector<Run>& runs) {
  std::filesystem::create_directories(context.folder() / "runs");
  const auto done = [&](const Run& run) {
    return std::filesystem::exists(file_of(context, run.keys));
  };
  std::vector<const Run*> mine;
  for (std::size_t i = context.shard; i < runs.size(); i += context.shards) {
    if (!done(runs[i])) mine.push_back(&runs[i]);
  }
  spdlog::info("{}: {} of {} runs to do", context.name, mine.size(), runs.size());
  const spdlog::stopwatch watch;
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(context.jobs);
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      at::init_num_threads();
      for (std::size_t i = next++; i < mine.size(); i = next++) perform(context, *mine[i]);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  spdlog::info("{}: took {:.1f} s; results are in {}", context.name, watch.elapsed().count(),
               context.folder().string());
  if (!std::ranges::all_of(runs, done)) {
    spdlog::info("{}: other shards have runs left; the last to finish writes the tables",
                 context.name);
    return std::nullopt;
  }
  std::vector<Results::Row> rows;
  rows.reserve(runs.size());
  for (const Run& run : runs)
    rows.push_back({.keys = run.keys, .metrics = read_metrics(file_of(context, run.keys))});
  Results results(context, rows);
  write_tables(context, rows, results);
  fmt::print("\n## {}{}\n\n", context.name,
             context.quick ? " (quick: too short for the verdicts to count)" : "");
  return results;
}

}  // namespace gvi::experiments
