#include <algorithm>
#include <iomanip>

#include "gvi/blackbox/draws.hpp"
#include "inference/blackbox/evaluate.hpp"

namespace gvi {

ParameterDraws::ParameterDraws(const BlackBoxModel& model, const Tensor& theta)
    : theta_((theta.dim() == 2 ? theta.unsqueeze(0) : theta).detach()) {
  detail::check_model(model);
  detail::require(theta_.dim() == 3 && theta_.numel() > 0 && theta_.size(2) == model.start.size(0),
                  "gvi::ParameterDraws", "theta's shape", theta.sizes(),
                  detail::text("[chains, draws, ", model.start.size(0), "]"));
  const torch::NoGradGuard no_grad;
  const Tensor flat = theta_.flatten(0, 1).to(model.start.device(), model.start.scalar_type());
  values_ = model.named_values ? model.named_values(flat) : NamedTensors{{"theta", flat}};
  for (auto& [name, value] : values_)
    value = detail::on_host(value).reshape({theta_.size(0), theta_.size(1), -1});
}

Tensor ParameterDraws::operator[](const std::string& name) const {
  const auto found = std::ranges::find(values_, name, &NamedTensors::value_type::first);
  if (found == values_.end()) detail::refuse("gvi::ParameterDraws: nothing is named \"", name, '"');
  return found->second;
}

Tensor ParameterDraws::values() const {
  std::vector<Tensor> parts;
  parts.reserve(values_.size());
  for (const auto& [name, value] : values_) parts.push_back(value);
  return torch::cat(parts, 2);
}

std::vector<std::string> ParameterDraws::names() const {
  std::vector<std::string> all;
  for (const auto& [name, value] : values_) {
    for (std::int64_t i = 1; i <= value.size(2); ++i)
      all.push_back(value.size(2) == 1 ? name : detail::text(name, "[", i, "]"));
  }
  return all;
}

std::string ParameterDraws::describe() const {
  const DrawSummary s = summarise(values());
  const Diagnostics d = diagnose(values());
  const NamedTensors columns{{"mean", s.mean},
                             {"sd", s.sd},
                             {"2.5%", s.lower},
                             {"97.5%", s.upper},
                             {"mean_error", d.mean_error},
                             {"bulk_size", d.bulk_size.round()},
                             {"tail_size", d.tail_size.round()},
                             {"r_hat", d.r_hat}};
  std::ostringstream out;
  out << std::setprecision(4) << std::setw(14) << "";
  for (const auto& [heading, cells] : columns) out << ' ' << std::setw(10) << heading;
  std::int64_t row = 0;
  for (const std::string& name : names()) {
    out << '\n' << std::left << std::setw(14) << name << std::right;
    for (const auto& [heading, cells] : columns)
      out << ' ' << std::setw(10) << cells[row].item<double>();
    ++row;
  }
  return out.str() + "\n";
}

std::string ParameterDraws::csv() const {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::setprecision(17) << ".chain,.iteration,.draw," << c10::Join(",", names()) << '\n';
  const Tensor all = values();
  const auto cells = all.accessor<double, 3>();
  for (std::int64_t chain = 0; chain < all.size(0); ++chain) {
    for (std::int64_t draw = 0; draw < all.size(1); ++draw) {
      out << chain + 1 << ',' << draw + 1 << ',' << chain * all.size(1) + draw + 1;
      for (std::int64_t j = 0; j < all.size(2); ++j) out << ',' << cells[chain][draw][j];
      out << '\n';
    }
  }
  return out.str();
}

}  // namespace gvi
