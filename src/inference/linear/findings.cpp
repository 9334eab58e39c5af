#include "inference/linear/findings.hpp"

#include <ranges>

#include "base/messages.hpp"

namespace gvi::detail {
namespace {

std::string listed_inputs(const std::vector<std::int64_t>& inputs,
                          const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  std::string list;
  for (const std::int64_t j : inputs | std::views::take(most)) {
    list += list.empty() ? "" : ", ";
    list += names.empty() ? text("input ", j) : text('"', names[j], '"');
  }
  return inputs.size() > most ? text(list, " and ", inputs.size() - most, " more") : list;
}

}  // namespace

std::optional<Message> find_collinear(const Design& design, const DeterministicOptions& options) {
  std::vector<std::int64_t> columns;
  for (std::int64_t j = 0; j < std::ssize(options.input_names); ++j) {
    if (std::ranges::count(options.first_levels, j) == 0) columns.push_back(j);
  }
  const std::vector<std::int64_t> found = design.collinear(columns);
  if (found.empty()) return std::nullopt;
  return warning("collinear",
                 "these inputs are exactly collinear: ", listed_inputs(found, options.input_names),
                 ". The data cannot tell their coefficients apart, so those come from the prior. "
                 "Predictions are unharmed; to read the coefficients, leave a column out");
}

std::optional<Message> find_unsupported(const Design& design, const Tensor& pull,
                                        const DeterministicOptions& options) {
  const Tensor written_off = (pull.abs() < 0.01 * pull.median()).to(torch::kFloat64);
  if (!written_off.any().item<bool>()) return std::nullopt;
  const Tensor some = design.x.slice(0, 0, std::nullopt, 1 + design.x.size(0) / 1000);
  const Tensor usual = std::get<0>(some.median(0));
  const Tensor is_sparse = 2 * (some == usual).sum(0) > some.size(0);
  std::vector<std::int64_t> found;
  for (std::int64_t j = 0; j < usual.size(0); ++j) {
    if (!is_sparse[j].item<bool>()) continue;
    const Tensor squares = (design.x.select(1, j) - usual[j]).square();
    if ((squares.dot(written_off) > 0.9 * squares.sum()).item<bool>()) found.push_back(j);
  }
  if (found.empty()) return std::nullopt;
  return warning("rows-written-off", "the loss wrote off the rows with the largest values of ",
                 listed_inputs(found, options.input_names),
                 ", so the fit is an extrapolation there. If those rows are right, the model is "
                 "too stiff for them; use "
                 "the log loss, or transform the input");
}

std::optional<Message> find_separating(const Tensor& to_inputs, const Tensor& factor,
                                       const Tensor& pull, const std::vector<std::string>& names) {
  if (to_inputs.size(0) == 0) return std::nullopt;
  // How many sds a Newton step would move each coefficient if the prior's pull were gone.
  const Tensor own = by_output(to_inputs, factor);
  const Tensor held = (own.mv(factor.t().mv(pull)).abs() / own.norm(2, 1))
                          .nan_to_num()
                          .view({to_inputs.size(0), -1})
                          .amax(1);
  const auto most = held.max().item<double>();
  if (most < 0.2) return std::nullopt;
  const Tensor worst = held.argsort(0, /*descending=*/true);
  const auto* first = worst.data_ptr<std::int64_t>();
  return warning(
      "separated", "the outcome is separated, or nearly, by ",
      listed_inputs({first, first + (held > 0.7 * most).sum().item<std::int64_t>()}, names),
      ", so the prior sets the size of the effect, and every interval is the "
      "posterior's own. Merge rare levels, or leave out a column that gives the answer away");
}

}  // namespace gvi::detail
