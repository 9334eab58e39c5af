// Model::fit and tune, run so that Python stays responsive and keeps its own settings.

#include <atomic>
#include <future>
#include <mutex>

#include "settings.hpp"
#include "support/threads.hpp"

namespace gvi::python {
namespace {

/// Starts a fit on one LibTorch thread, as the command does. The count is partly global, so only
/// the last of the fits that overlap puts it back.
class OneThread {
 public:
  OneThread() {
    const std::scoped_lock lock(mutex_);
    const int now = at::get_num_threads();
    if (fits_++ == 0) before_ = now;
    at::set_num_threads(1);
  }
  ~OneThread() {
    const std::scoped_lock lock(mutex_);
    if (--fits_ == 0) at::set_num_threads(before_);
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  static inline std::mutex mutex_;
  static inline int fits_ = 0;
  static inline int before_ = 1;
};

/// Runs `work` on a thread of its own, out of reach of no_grad and autocast, while this one watches
/// for signals. If a handler raises, it sets `stop`, and passes that on once the work has ended.
Tuned interruptibly(const std::function<Tuned()>& work, std::atomic<bool>& stop) {
  std::future<Tuned> result = std::async(std::launch::async, work);
  const auto has_ended = [&] {
    const py::gil_scoped_release released;
    return result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  while (!has_ended()) {
    if (!stop && PyErr_CheckSignals() != 0) stop = true;
  }
  if (stop) throw py::error_already_set();
  return result.get();
}

EncodingOptions columns_from(const py::dict& given) {
  using Names = std::vector<std::string>;
  using Task = EncodingOptions::Task;
  return {.target = given["target"].cast<Names>(),
          .ignore = given["ignore"].cast<Names>(),
          .categorical = given["categorical"].cast<Names>(),
          .missing = given["missing"].cast<std::string>(),
          .task = given["classes"].cast<bool>() ? Task::classification : Task::regression,
          .group = given["group"].cast<std::string>(),
          .time = given["time"].cast<std::string>(),
          .row_weights = given["row_weights"].cast<std::vector<double>>()};
}

/// `search` holds the tails and the budget, or is empty for a plain fit. Returns the model, the
/// ranking and the messages.
py::tuple fit_table(const Table& table, const py::dict& column_options, const py::dict& given,
                    const std::optional<std::pair<std::string, double>>& search, const Model* prior,
                    const std::string& device, int threads) {
  if (threads < 0) throw std::invalid_argument("threads must be at least 1, or None");
  const EncodingOptions columns = columns_from(column_options);
  TuneOptions options{.settings = settings_from(given, prior)};
  std::atomic<bool> stop = false;
  std::vector<Message> messages;
  const auto work = [&]() -> Tuned {
    const OneThread one;
    RunOptions run{.prior_from = prior,
                   .device = device,
                   .on_message = [&](const Message& message) { messages.push_back(message); }};
    cli::Threads policy(run, threads, options.settings, search.has_value());
    run.on_progress = [&](double /*share*/) {
      policy.watch();
      return !stop;
    };
    if (!search) return {Model::fit(table, columns, options.settings, run), {}};
    std::tie(options.tails, options.budget) = *search;
    return tune(table, columns, options, run);
  };
  const Tuned fitted = interruptibly(work, stop);
  py::list ranking;
  for (const auto& [settings, score, finalist, failure, share] : fitted.ranking) {
    ranking.append(py::dict(py::arg("settings") = settings_to_dict(settings),
                            py::arg("score") = score, py::arg("finalist") = finalist,
                            py::arg("failure") = failure, py::arg("share") = share));
  }
  return py::make_tuple(fitted.model, ranking, messages);
}

}  // namespace

void bind_fitting(py::module_& module) {
  module.def("fit", &fit_table);
  module.def("settings_of", [](const Model& model) { return settings_to_dict(model.settings()); });
  module.def("settings_help", &settings_help);
}

}  // namespace gvi::python
