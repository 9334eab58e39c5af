#include "gvi/train/weight_posterior.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/autograd.h>
#include <torch/nn/modules/batchnorm.h>

#include "base/error.hpp"
#include "base/seed.hpp"
#include "gvi/data/output.hpp"
#include "gvi/random.hpp"
#include "inference/optimiser/weight_rule.hpp"
#include "inference/posterior/stored.hpp"
#include "layers/nn/mode.hpp"

namespace gvi {
namespace {

/// A module's parameters and buffers, which get their own values back afterwards.
class Restored {
 public:
  explicit Restored(const NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.defined()) held_.try_emplace(name, tensor.detach(), tensor.detach().clone());
    }
  }
  ~Restored() {
    for (const auto& [name, pair] : held_) pair.first.copy_(pair.second);
  }
  Restored(const Restored&) = delete;
  Restored& operator=(const Restored&) = delete;

  void set(const NamedTensors& values) const {
    for (const auto& [name, value] : values) {
      const auto found = held_.find(name);
      if (found == held_.end() || found->second.first.sizes() != value.sizes())
        detail::refuse("gvi::WeightPosterior: the module has no \"", name, "\" of shape ",
                       value.sizes());
      found->second.first.copy_(value);
    }
  }

 private:
  std::map<std::string, std::pair<Tensor, Tensor>> held_;
};

NamedTensors tensors_of(const torch::nn::Module& module) {
  NamedTensors all = module.named_parameters().pairs();
  std::ranges::copy(module.named_buffers().pairs(), std::back_inserter(all));
  return all;
}

bool is_statistic(const std::string& name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

/// Makes a layer's running statistics those of its next batch alone.
template <class Norm>
void forget_batches(torch::nn::Module& module, std::vector<std::function<void()>>& undo) {
  auto* norm = module.as<Norm>();
  if (norm == nullptr) return;
  undo.emplace_back([norm, was = norm->options.momentum()] { norm->options.momentum(was); });
  norm->options.momentum(1);
  norm->train();
}

}  // namespace

NamedTensors WeightPosterior::draw(std::int64_t number) const {
  const std::int64_t kept = buffers.empty() ? INT64_MAX : buffers[0].second.size(0);
  detail::require(number >= 0 && number < kept, "gvi::WeightPosterior", "the draw's number", number,
                  buffers.empty()
                      ? "at least 0"
                      : detail::text("from 0 to ", kept - 1, ", as it has statistics for no more"));
  NamedTensors all;
  for (std::size_t i = 0; i < mean.size(); ++i) {
    // Draws come in mirrored pairs, so that a few of them are centred on the mean.
    const RandomScope scope(detail::mix(number / 2, detail::crc32(mean[i].first)), /*on_cpu=*/true);
    const Tensor& spread = sd.at(i).second;
    all.emplace_back(mean[i].first,
                     mean[i].second.addcmul(spread, normal(spread.sizes(), spread.options()),
                                            number % 2 == 0 ? 1 : -1));
  }
  for (const auto& [name, values] : buffers) all.emplace_back(name, values[number]);
  return all;
}

Tensor WeightPosterior::over_draws(torch::nn::Module& module, std::int64_t draws,
                                   const std::function<Tensor()>& run) const {
  const NamedTensors own = tensors_of(module);
  const auto tracks = [](const auto& item) {
    return item.second.defined() && is_statistic(item.first);
  };
  if (buffers.empty() && std::ranges::any_of(own, tracks))
    detail::refuse(
        "gvi::WeightPosterior: the module has batch normalisation, so call keep_statistics() "
        "first");
  const torch::NoGradGuard no_grad;
  const detail::ModeGuard evaluating(module, false);
  const Restored own_values(own);
  std::vector<Tensor> outputs(detail::positive("gvi::WeightPosterior", "draws", draws));
  for (std::int64_t k = 0; k < draws; ++k) {
    own_values.set(draw(k));
    outputs[k] = run();
  }
  return torch::stack(outputs);
}

void WeightPosterior::keep_statistics(torch::nn::Module& module, std::int64_t draws,
                                      const std::function<void()>& run) {
  const torch::NoGradGuard no_grad;
  const NamedTensors own = tensors_of(module);
  const Restored own_values(own);
  const detail::ModeGuard evaluating(module, false);
  std::vector<std::function<void()>> undo;
  const auto afterwards = c10::make_scope_exit([&] {
    for (const auto& restore : undo) restore();
    module.eval();
  });
  for (const auto& part : module.modules(/*include_self=*/false)) {
    forget_batches<torch::nn::BatchNorm1d>(*part, undo);
    forget_batches<torch::nn::BatchNorm2d>(*part, undo);
    forget_batches<torch::nn::BatchNorm3d>(*part, undo);
  }
  buffers.clear();
  std::map<std::string, std::vector<Tensor>> found;
  for (std::int64_t k = 0; k < draws; ++k) {
    own_values.set(draw(k));
    run();
    for (const auto& [name, tensor] : own) {
      if (tensor.defined() && is_statistic(name)) found[name].push_back(tensor.clone());
    }
  }
  for (const auto& [name, each] : found) buffers.emplace_back(name, torch::stack(each));
}

void WeightPosterior::save(const std::filesystem::path& path) const {
  detail::Archive archive{
      .description = "{}", .tensors = {}, .version = detail::newest_format_version};
  for (const auto& [prefix, list] :
       {std::pair("mean.", &mean), {"sd.", &sd}, {"buffers.", &buffers}}) {
    for (const auto& [name, tensor] : *list) archive.tensors[prefix + name] = detail::store(tensor);
  }
  OutputFile(path).write(detail::encode_archive(archive, "posterior")).commit();
}

WeightPosterior WeightPosterior::load(const std::filesystem::path& path) {
  WeightPosterior result;
  for (const auto& [key, stored] : detail::read_archive(path, "posterior").tensors) {
    NamedTensors& list = key.starts_with("mean.") ? result.mean
                         : key.starts_with("sd.") ? result.sd
                                                  : result.buffers;
    list.emplace_back(key.substr(key.find('.') + 1), detail::restore(stored));
  }
  const auto pairs_with = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.sizes() == b.second.sizes();
  };
  if (!std::ranges::equal(result.mean, result.sd, pairs_with))
    detail::refuse(path.string(),
                   " is not a valid gvi posterior: its means and sds do not pair up");
  return result;
}

WeightPosterior posterior_of_trained(const NamedTensors& parameters,
                                     const std::function<Tensor()>& next_loss, std::int64_t batches,
                                     std::int64_t rows) {
  const auto count =
      static_cast<double>(detail::positive("gvi::posterior_of_trained", "batches", batches));
  const auto all_rows =
      static_cast<double>(detail::positive("gvi::posterior_of_trained", "rows", rows));
  WeightPosterior result;
  std::vector<Tensor> trained;
  std::vector<Tensor> squares;
  for (const auto& [name, parameter] : parameters) {
    trained.push_back(parameter);
    const Tensor mean =
        parameter.detach().to(c10::promoteTypes(parameter.scalar_type(), torch::kFloat32)).clone();
    result.mean.emplace_back(name, mean);
    result.sd.emplace_back(name, Tensor());
    squares.push_back(torch::zeros_like(mean));
  }
  double at_mean = 0;
  for (std::int64_t k = 0; k < batches; ++k) {
    const torch::AutoGradMode graph(true);
    const Tensor loss = next_loss();
    at_mean += loss.item<double>() / count;
    const auto gradients =
        torch::autograd::grad({loss}, trained, {}, {}, false, /*allow_unused=*/true);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].defined())
        squares[i] += gradients[i].to_dense().to(squares[i].dtype()).square() / count;
    }
  }
  if (!std::isfinite(at_mean))
    throw NumericalError("gvi::posterior_of_trained: the loss is not finite");

  // A batch's squared gradient is its rows' curvature over their number, so Bayes' rule sets a
  // floor.
  const double least = std::log(all_rows * all_rows / count);
  const auto set_sds = [&](double log_scale) {
    for (std::size_t i = 0; i < squares.size(); ++i)
      result.sd[i].second = (squares[i] * std::exp(log_scale) +
                             std::pow(detail::usual_prior_sd(squares[i].sizes()), -2))
                                .rsqrt();
  };
  const torch::NoGradGuard no_grad;
  const Restored own_values(parameters);
  constexpr double cost = 0.15;  // in nats a row
  double low = least;
  double high = least + 24;
  const std::int64_t each = std::max<std::int64_t>(batches / 7, 4);
  for (std::int64_t round = 0; round < 7; ++round) {
    set_sds((low + high) / 2);
    double drawn = 0;
    for (std::int64_t k = 0; k < each; ++k) {
      own_values.set(result.draw(2 * (round * each + k)));
      drawn += next_loss().item<double>() / static_cast<double>(each);
    }
    (drawn - at_mean < cost ? high : low) = (low + high) / 2;
  }
  set_sds(low == least ? least : (low + high) / 2);
  return result;
}

}  // namespace gvi
