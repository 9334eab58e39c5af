#include "model/kernels.hpp"

#include <numbers>
#include <numeric>

#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "catalogue/catalogue.hpp"
#include "catalogue/kernel_formula.hpp"
#include "inference/run/cluster.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {
namespace {

constexpr std::int64_t widest_identity = 30;  // a deep GP projects any more inputs

/// For each of the network's inputs, its column's name and the size of its unit.
std::vector<std::pair<std::string, double>> input_sources(const ModelState& state) {
  std::vector<std::pair<std::string, double>> sources(state.network_width());
  std::int64_t next = 0;
  const Features features = state.feature_groups();
  for (const FeatureGroup& group : features.groups) {
    for (std::int64_t j = 0; j < group.width(); ++j) {
      const bool is_plain = group.kind == FeatureGroup::Kind::values;
      sources[state.features.empty() ? group.inputs[j] : next++] = {
          schema_of(state.encoding).inputs[group.column].name, is_plain ? group.scale[j] : 0};
    }
  }
  return sources;
}

/// The period of the sinusoid that explains most of `y` beyond a cubic trend, from 2 to 500 cycles.
double strongest_period(const Tensor& t, const Tensor& y) {
  const Tensor values = std::get<0>(torch::unique_consecutive(std::get<0>(t.sort())));
  const auto span = (values[-1] - values[0]).item<double>();
  if (values.size(0) < 8) return 2 * span + 1;
  const Tensor u = ((t - values[0]) / span).unsqueeze(1);
  const Tensor trend = std::get<0>(torch::linalg_qr(u.pow(torch::arange(4, u.options()))));
  const Tensor rest = y - trend.mv(trend.t().mv(y));
  const auto best = [&](const Tensor& cycles) {
    std::vector<Tensor> powers;
    for (const Tensor& some : cycles.split(128)) {
      const Tensor angles = 2 * std::numbers::pi * u * some;
      powers.push_back(rest.matmul(angles.cos()).square() + rest.matmul(angles.sin()).square());
    }
    return cycles[torch::cat(powers).argmax()];
  };
  const double most = std::min(500.0, 0.45 * static_cast<double>(values.size(0)));
  const Tensor rough = best(torch::arange(2, most, 0.2, u.options()));
  return span / best(rough + torch::linspace(-0.2, 0.2, 81, u.options())).item<double>();
}

}  // namespace

std::string numbered_kernel(const ModelState& state) {
  std::vector<KernelTerm> terms = parse_kernel(state.settings.kernel);
  for (KernelTerm& term : terms) {
    if (term.columns.empty()) continue;
    const auto sources = input_sources(state);
    if (state.settings.layers > 1 && std::ssize(sources) > widest_identity)
      refuse("a kernel over chosen columns needs one layer, or at most ", widest_identity,
             " inputs, and there are ", sources.size());
    std::vector<std::string> known;
    for (const ColumnCode& code : schema_of(state.encoding).inputs) known.push_back(code.name);
    for (const std::string& column : std::exchange(term.columns, {})) {
      one_of("the kernel's column", column, known);
      for (std::size_t j = 0; j < sources.size(); ++j) {
        if (sources[j].first == column) term.columns.push_back(text(j + 1));
      }
    }
    if (term.columns.empty()) refuse("the columns of kernel ", term.name, " give no inputs");
  }
  return kernel_formula(terms);
}

std::vector<Message> start_periods(const ModelState& state, const Member& member, const Data& rows,
                                   const Cluster& cluster) {
  std::vector<KernelTerm> terms = parse_kernel(numbered_kernel(state));
  std::erase_if(terms, [](const KernelTerm& term) { return name_in(term.name) != "periodic"; });
  if (terms.empty()) return {};
  const Data some = thinned(cluster, rows, 4000);
  const Tensor targets = gather_rows(cluster, on_host(some.y)).select(1, 0);
  const Tensor x = gather_rows(cluster, on_host(some.x)).index({targets.isfinite()});
  const Tensor y = targets.index({targets.isfinite()});
  const auto sources = input_sources(state);
  std::vector<Message> found;
  std::vector<Tensor> starts;
  for (const KernelTerm& term : terms) {
    std::vector<std::int64_t> inputs = input_numbers(term);
    if (inputs.empty()) {
      inputs.resize(sources.size());
      std::iota(inputs.begin(), inputs.end(), 0);
    }
    const double given = kernels().find(term.name).parameter;
    std::vector<double> periods;
    for (const std::int64_t j : inputs) {
      const auto& [name, unit] = sources[j];
      if (unit == 0)
        refuse(
            "column \"", name,
            "\" has --features that a periodic kernel cannot take; leave out clip, bins and dates");
      periods.push_back(given > 0 ? given / unit : strongest_period(x.select(1, j), y));
      if (given == 0 && inputs.size() <= 3)
        found.push_back(info("period", "the period of column \"", name, "\" starts at ",
                             periods.back() * unit, "; periodic:P sets another"));
    }
    starts.push_back(torch::tensor(periods, torch::kFloat64));
  }
  std::size_t next = 0;  // each layer has the terms in order
  for (const auto& module : member.network->modules(/*include_self=*/false)) {
    const auto* kernel = module->as<PeriodicKernelImpl>();
    if (kernel == nullptr) continue;
    const Tensor& start = starts[next++ % starts.size()];
    if (start.sizes() == kernel->first_period.sizes()) kernel->first_period.copy_(start);
  }
  return found;
}

}  // namespace gvi::detail
