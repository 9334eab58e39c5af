// Model::fit and tune.

#include "background.hpp"
#include "settings.hpp"
#include "support/threads.hpp"

namespace gvi::python {
namespace {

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
