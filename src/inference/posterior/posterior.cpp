#include "gvi/train/posterior.hpp"

#include <torch/serialize.h>

#include <algorithm>
#include <iomanip>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/data/output.hpp"
#include "gvi/random.hpp"
#include "gvi/train/problem.hpp"

namespace gvi {

Posterior::Posterior(Source source, const Tensor& theta) : source_(std::move(source)) {
  if (!theta.defined()) return;
  theta_ = theta.detach();
  const torch::NoGradGuard no_grad;
  values_ = source_.named(theta_.flatten(0, 1));
  for (auto& [name, value] : values_)
    value = detail::on_host(value).reshape({theta_.size(0), theta_.size(1), -1});
}

const Posterior::Source& Posterior::source() const {
  if (!source_.named)
    detail::refuse("gvi::Posterior: it is empty, as it is after a sampler is stopped");
  return source_;
}

NamedTensors Posterior::named() const { return theta_.defined() ? values_ : draw(1000).values_; }

Posterior Posterior::draw(std::int64_t count, std::uint64_t seed) const {
  detail::positive("gvi::Posterior::draw", "count", count);
  const RandomScope scope(seed);
  const torch::NoGradGuard no_grad;
  if (source().family) return Posterior(source_, source_.draw(count).unsqueeze(0));
  const Tensor all = theta_.flatten(0, 1);
  const Tensor order = normal({all.size(0)}).argsort().index({torch::arange(count) % all.size(0)});
  return Posterior(source_, all.index_select(0, order.to(all.device())).unsqueeze(0));
}

Predictive Posterior::predict(const Tensor& x, const PredictOptions& options) const {
  if (!source().predict)
    detail::refuse("gvi::Posterior::predict: the problem has no likelihood to predict with");
  return source_.predict(theta_.defined() ? theta_.flatten(0, 1) : Tensor(), x, options);
}

void Posterior::save(const std::filesystem::path& path) const {
  torch::serialize::OutputArchive archive;
  if (source().family) {
    source_.family->save(archive);
  } else {
    archive.write("gvi_draws", theta_.clone());
  }
  std::ostringstream bytes;
  archive.save_to(bytes);
  OutputFile(path).write(bytes.str()).commit();
}

Posterior Problem::load(const std::filesystem::path& path) {
  torch::serialize::InputArchive archive;
  try {
    archive.load_from(path.string());
  } catch (const c10::Error&) {
    detail::refuse("gvi::Problem::load: ", path.string(),
                   " is not a file that Posterior::save wrote");
  }
  if (Tensor theta; archive.try_read("gvi_draws", theta)) return drawn(theta);
  Posterior posterior = fitted();
  posterior.source().family->load(archive);
  return posterior;
}

Tensor Posterior::operator[](const std::string& name) const {
  const NamedTensors all = named();
  const auto found = std::ranges::find(all, name, &NamedTensors::value_type::first);
  if (found == all.end()) detail::refuse("gvi::Posterior: nothing is named \"", name, '"');
  return found->second;
}

Tensor Posterior::values() const {
  std::vector<Tensor> parts;
  for (const auto& [name, value] : named()) parts.push_back(value);
  return torch::cat(parts, 2);
}

std::vector<std::string> Posterior::names() const {
  std::vector<std::string> all;
  for (const auto& [name, value] : named()) {
    for (std::int64_t i = 1; i <= value.size(2); ++i)
      all.push_back(value.size(2) == 1 ? name : detail::text(name, "[", i, "]"));
  }
  return all;
}

std::string Posterior::describe() const {
  const DrawSummary s = summarise();
  const Diagnostics d = diagnose();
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

std::string Posterior::csv() const {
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
