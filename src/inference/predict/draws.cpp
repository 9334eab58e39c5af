#include "inference/predict/draws.hpp"

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "gvi/random.hpp"
#include "inference/predict/predict.hpp"
#include "inference/predict/target_kind.hpp"
#include "inference/run/cluster.hpp"
#include "layers/backend.hpp"
#include "layers/nn/copy.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/route.hpp"
#include "pieces/likelihood/normal_mixture.hpp"

namespace gvi {
namespace detail {
namespace {

std::int64_t count_of(const NetworkDraws& draws) {
  if (draws.network.empty()) refuse("gvi::predict: there are no draws");
  return draws.network[0].second.size(0);
}

NetworkDraws each_tensor(NetworkDraws draws, const std::function<Tensor(const Tensor&)>& change) {
  for (NamedTensors* list : {&draws.network, &draws.likelihood}) {
    for (auto& [name, values] : *list) values = change(values);
  }
  return draws;
}

/// Puts draws into a module's parameters, which get their own values back afterwards.
class Holder {
 public:
  Holder(const torch::nn::Module& module, const NamedTensors& draws) : draws_(draws) {
    const auto parameters = module.named_parameters();
    for (const auto& [name, values] : draws) {
      const Tensor* parameter = parameters.find(name);
      if (parameter == nullptr || parameter->sizes() != values.sizes().slice(1))
        refuse("gvi::predict: the draws hold \"", name, "\" of shape ", values.sizes().slice(1),
               ", which ", module.name(), " lacks");
      held_.emplace_back(parameter->detach(), parameter->detach().clone());
    }
  }
  ~Holder() {
    for (const auto& [parameter, own] : held_) parameter.copy_(own);
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;

  void hold(std::int64_t draw) const {
    for (std::size_t i = 0; i < held_.size(); ++i) held_[i].first.copy_(draws_[i].second[draw]);
  }

 private:
  const NamedTensors& draws_;
  std::vector<std::pair<Tensor, Tensor>> held_;
};

Network copy_of(const torch::nn::SequentialImpl& network) {
  return std::static_pointer_cast<torch::nn::SequentialImpl>(faithful_copy(network, std::nullopt));
}

/// The outputs under each draw, if the vector loops can take the network.
std::optional<Tensor> fused_outputs(const Network& network, const NamedTensors& draws,
                                    const Tensor& x) {
  const auto parameters = network.ptr()->named_parameters();
  if (!std::ranges::all_of(draws,
                           [&](const auto& item) { return parameters.contains(item.first); }))
    return std::nullopt;
  const auto draws_of = [&](const Tensor& parameter) {
    const auto found = std::ranges::find_if(
        draws, [&](const auto& item) { return parameters[item.first].is_same(parameter); });
    return found != draws.end() ? found->second : Tensor();
  };
  const Backend& backend = backend_for(/*fused=*/true);
  return backend.take("a sampled network",
                      backend.sampled(Route(network, Estimator::mean), draws_of,
                                      input_for(*network.ptr(), x).contiguous()));
}

Tensor plain_outputs(const Network& network, const NetworkDraws& draws, const Tensor& x,
                     bool differentiable) {
  const auto sequential = copyable(network);
  if (differentiable && !sequential)
    refuse("gvi::predict: only a Sequential's predictions are differentiable");
  const Network own = sequential ? copy_of(*sequential) : network;
  const ModeGuard evaluating(*own.ptr(), false);
  const Holder holder(*own.ptr(), draws.network);
  const std::vector<Tensor> chunks = input_for(*own.ptr(), x).split(2048);
  std::vector<Tensor> outputs(count_of(draws));
  for (std::int64_t draw = 0; draw < std::ssize(outputs); ++draw) {
    holder.hold(draw);
    // A graph needs its weights to stay as they were.
    const Network now = differentiable ? copy_of(*own.ptr()->as<torch::nn::Sequential>()) : own;
    std::vector<Tensor> parts;
    parts.reserve(chunks.size());
    for (const Tensor& rows : chunks)
      parts.push_back(forward(now, rows, {.estimator = Estimator::mean, .fused = false}).mean);
    outputs[draw] = torch::cat(parts, 1);
  }
  return on_host(torch::cat(outputs));
}

/// Gaussian noise whose sd, `[draws, 1, targets]`, differs between the draws.
struct DrawnNoise final : LikelihoodBase {
  explicit DrawnNoise(Tensor sd) : sd(std::move(sd)) {}
  ForecastPtr forecast(const Tensor& f) const override { return normal_forecast(f, sd); }
  std::int64_t targets() const override { return sd.size(2); }

  Tensor sd;
};

}  // namespace

std::shared_ptr<torch::nn::SequentialImpl> copyable(const Network& network) {
  const torch::nn::Module& module = *network.ptr();
  if (network.has_own_call() || typeid(module) != typeid(torch::nn::SequentialImpl)) return nullptr;
  auto sequential = std::static_pointer_cast<torch::nn::SequentialImpl>(network.ptr());
  try {
    copy_of(*sequential);
  } catch (const c10::Error&) {  // it holds a module that is not Cloneable
    return nullptr;
  }
  return sequential;
}

NetworkDraws thinned(const NetworkDraws& draws, std::int64_t count) {
  const std::int64_t all = count_of(draws);
  if (positive("gvi::predict", "draws", count) >= all) return draws;
  const Tensor chosen = (torch::arange(1, count + 1) * all).floor_divide(count) - 1;
  return each_tensor(draws, [&](const Tensor& values) { return values.index_select(0, chosen); });
}

NetworkDraws shuffled(const NetworkDraws& draws, std::int64_t count, std::uint64_t seed) {
  const RandomScope scope(seed);
  const Tensor order = normal({count_of(draws)}).argsort();
  const Tensor chosen = order.index_select(0, torch::arange(count).remainder(order.size(0)));
  return each_tensor(draws, [&](const Tensor& values) {
    return values.index_select(0, chosen.to(values.device()));
  });
}

std::vector<Likelihood> likelihoods_under(const Likelihood& likelihood, const NetworkDraws& draws) {
  const Likelihood own = likelihood.clone();
  if (draws.likelihood.empty()) return {own};
  const Holder holder(*own.ptr(), draws.likelihood);
  std::vector<Likelihood> all(count_of(draws));
  for (std::int64_t draw = 0; draw < std::ssize(all); ++draw) {
    holder.hold(draw);
    all[draw] = own.clone();
  }
  return all;
}

Latent sampled_latent(const Network& network, const NetworkDraws& draws, const Tensor& x,
                      const PredictOptions& options) {
  require(x.dim() > 0 && x.size(0) > 0, "gvi::predict", "x's shape", x.sizes(),
          "that of one row or more");
  const torch::AutoGradMode graph(options.differentiable);
  const auto fused =
      options.differentiable ? std::nullopt : fused_outputs(network, draws.network, x);
  const Tensor all = fused ? *fused : plain_outputs(network, draws, x, options.differentiable);
  check_rows(all.sum(at::IntArrayRef{0, 2}).isfinite());
  return all;
}

Predictive sampled_predictive(const Likelihood& likelihood, const NetworkDraws& draws,
                              const Latent& latent) {
  if (draws.likelihood.empty()) return predictive_of(likelihood, latent, {});
  if (likelihood->is_gaussian() && draws.likelihood.size() == 1) {
    const Tensor& log_variance = draws.likelihood[0].second;
    if (log_variance.sizes() == at::IntArrayRef{latent.mean.size(0), likelihood->targets()})
      return {DrawnNoise((0.5 * on_host(log_variance)).exp().unsqueeze(1)), latent};
  }
  const Likelihood own = likelihood.clone();
  const Holder holder(*own.ptr(), draws.likelihood);
  std::vector<Predictive> parts;
  for (std::int64_t draw = 0; draw < latent.mean.size(0); ++draw) {
    holder.hold(draw);
    parts.push_back(predictive_of(own, latent.mean.narrow(0, draw, 1), {}));
  }
  return Predictive::mixture(parts);
}

// One chain that is lost must not excuse itself by its own wide predictive, so the variance within
// chains is their median.
double disagreement(const Network& network, const Loss& loss, const NetworkDraws& draws,
                    std::int64_t chains, const Rows& rows) {
  if (chains == 1) return 0;
  const Data some = thinned(Cluster(), by_weight(rows.data, rows.weights), 256);
  const Likelihood& likelihood = loss->likelihood();
  const bool classes = kind_of(likelihood).classes > 0 && likelihood->targets() == 1;
  std::vector<Tensor> means;
  std::vector<Tensor> variances;
  for (std::int64_t chain = 0; chain < chains; ++chain) {
    const NetworkDraws own =
        thinned(each_tensor(draws, [&](const Tensor& t) { return t.chunk(chains)[chain]; }), 16);
    const Latent latent = rows.positions.as_rows(sampled_latent(network, own, some.x, {}));
    if (!likelihood) {  // the residuals stand in for the noise
      means.push_back(latent.mean.mean(0));
      const Tensor y = on_host(some.y).reshape({means.back().size(0), -1});
      const Tensor noise = (y - means.back().narrow(1, 0, y.size(1))).square().nanmean();
      variances.push_back(latent.mean.var(0, false) + noise);
      continue;
    }
    const Predictive p = sampled_predictive(likelihood, own, latent);
    means.push_back(classes ? p.probabilities() : p.mean());
    variances.push_back(classes ? means.back() * (1 - means.back()) : p.variance());
  }
  const Tensor between = torch::stack(means).var(0, false);
  const Tensor total = between + std::get<0>(torch::stack(variances).median(0)) + 1e-300;
  return (classes ? between.sum() / total.sum() : (between / total).mean(0).max()).item<double>();
}

}  // namespace detail

Predictive predict(const Network& network, const Likelihood& likelihood, const NetworkDraws& draws,
                   const Tensor& x, const PredictOptions& options) {
  if (!likelihood) detail::refuse("gvi::predict: the likelihood is empty");
  const NetworkDraws some = detail::thinned(draws, options.draws);
  const Latent latent = detail::sampled_latent(network, some, x, options);
  const auto positions = detail::positions_for(network, {x, {}}, latent, *likelihood, options);
  return detail::sampled_predictive(likelihood, some, positions.as_rows(latent));
}

}  // namespace gvi
