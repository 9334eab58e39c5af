#include "cli/threads.hpp"

#include <filesystem>

#include "inference/train/step.hpp"
#include "support/process.hpp"

namespace gvi::cli {
namespace {

constexpr double least_threaded_work = 1.2e7;
constexpr int most_threads = 8;

/// About the multiplications in a step's forward pass.
double step_work(const Settings& s, std::int64_t rows, std::int64_t columns) {
  const bool gp = s.model == "dgp";
  const auto batch = static_cast<double>(
      std::min(rows, s.batch_size > 0 ? s.batch_size : detail::default_batch_size(rows, gp)));
  auto width = static_cast<double>(columns);
  if (gp) {
    const auto points = static_cast<double>(std::min(rows, s.inducing));
    return (1 + static_cast<double>(s.layers - 1) * std::min(width, 30.0)) * points * points *
           (batch + 3 * points);
  }
  double weights = 0;
  for (const std::int64_t next : s.hidden)
    weights += std::exchange(width, static_cast<double>(next)) * static_cast<double>(next);
  return s.model == "bnn" ? weights * batch : 0;
}

bool gains_from_threads(const FitArguments& arguments) {
  const Settings& s = arguments.settings;
  const std::int64_t enough_rows =
      std::max<std::int64_t>(20'000, s.batch_size);  // for the largest batch
  if (s.model != "dgp" && step_work(s, enough_rows, 500) < least_threaded_work) return false;
  // A pipe can be read only once, so it is taken for a small table.
  std::error_code ignored;
  if (arguments.data == "-" || !std::filesystem::is_regular_file(arguments.data, ignored)) {
    return step_work(s, std::max<std::int64_t>(1000, s.batch_size), 10) >= least_threaded_work;
  }
  const auto start = TableReader(arguments.data, arguments.read).next(enough_rows);
  return start && step_work(s, start->rows(), std::ssize(start->names())) >= least_threaded_work;
}

}  // namespace

void choose_threads(FitArguments& arguments, bool many_fits) {
  const bool alone = arguments.run.cluster.size == 1;
  const int cores = arguments.threads > 0 ? arguments.threads : available_cores();
  if (many_fits && alone) {
    arguments.run.workers = cores;
  } else if (arguments.threads > 0) {
    at::set_num_threads(cores);
  } else if (alone && cores > 1 && gains_from_threads(arguments)) {
    at::set_num_threads(std::min(cores, most_threads));
    spdlog::info("each step uses {} threads", at::get_num_threads());
  }
}

}  // namespace gvi::cli
