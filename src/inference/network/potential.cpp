#include "inference/network/potential.hpp"

#include <numeric>

#include "base/error.hpp"
#include "base/numerics.hpp"
#include "cpu/fused/backend.hpp"
#include "gvi/random.hpp"
#include "inference/predict/draws.hpp"
#include "layers/nn/network_traits.hpp"
#include "layers/nn/route.hpp"
#include "pieces/family/gaussian_family.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi::detail {
namespace {

constexpr double other_parameters_sd = 5;

// Dispatch would cost a small network as much as its step, so the usual case is a plain copy.
bool is_plain(const Tensor& t) {
  return t.is_cpu() && t.scalar_type() == torch::kFloat32 && t.is_contiguous();
}

void copy_out(const Tensor& from, double* to) {
  if (is_plain(from)) {
    std::copy_n(from.const_data_ptr<float>(), from.numel(), to);
  } else {
    torch::from_blob(to, from.sizes(), torch::kFloat64).copy_(from.detach().cpu());
  }
}

void copy_in(double* from, const Tensor& to) {
  if (is_plain(to)) {
    std::transform(from, from + to.numel(), to.data_ptr<float>(),
                   [](double value) { return static_cast<float>(value); });
  } else {
    to.detach().copy_(torch::from_blob(from, to.sizes(), torch::kFloat64).to(to.dtype()));
  }
}

const Tensor& location_of(const RandomTensor& block) {
  return block->family().as<GaussianFamily>()->location;
}

}  // namespace

NamedTensors sampled_parameters(const std::shared_ptr<torch::nn::Module>& module) {
  NamedTensors all = trainable_parameters(*module);
  for (const auto& [name, block] : random_tensors(module)) {
    const auto* family = block->family().as<GaussianFamily>();
    if (family == nullptr || family->mixing.defined())
      refuse("gvi::sample_network: block \"", name, "\" has ", block->family().describe(),
             ", but only the mean-field family can hold a chain's weights");
    std::erase_if(all, [&](const auto& item) { return item.second.is_same(family->log_variance); });
  }
  return all;
}

Potential::Potential(const Network& network, const Objective& objective, const Rows& data)
    : network_(network), objective_(objective), data_(data), evaluating_(*network.ptr(), false) {
  const torch::NoGradGuard no_grad;
  rows = data.data.x.size(0);
  loss_factor_ = static_cast<double>(rows) / objective->blocks()[0].weight;
  cost_per_row = NetworkTraits(network).workload.per_row;
  is_deep = objective->blocks().size() > 1;
  make_step();
  step_->loss_only = true;
  attached_ = std::make_unique<AttachedGradients>(*step_);
  for (const auto& [name, parameter] : sampled_parameters(objective.ptr())) add_span(parameter);
  for (Span& span : spans_) {
    for (const Span& other : spans_) {
      if (span.learned == nullptr || !other.parameter.is_same(span.learned->log_scales)) continue;
      span.scales = other.first;
      std::fill_n(precision.begin() + other.first, other.size, 1);
      std::copy_n(centre_.begin() + other.first, other.size, start_.begin() + other.first);
      std::fill_n(centre_.begin() + other.first, other.size, 0);
    }
  }
  values_.resize(centre_.size());
  sd_ = unit;
}

std::unique_ptr<Energy> Potential::copy() const {
  if (!copyable(network_)) return nullptr;
  const Objective own = std::static_pointer_cast<ObjectiveImpl>(objective_->clone());
  return std::make_unique<Potential>(
      std::static_pointer_cast<torch::nn::SequentialImpl>(own->network()), own, data_);
}

void Potential::make_step() {
  const auto observe = [this](std::string_view part, std::string_view reason) {
    if (part != "the divergence")
      decisions.insert(decisions.begin(),
                       {.part = std::string(part), .reason = std::string(reason)});
  };
  const Backend plain(observe);
  const fused::CpuBackend cpu(observe);
  const Backend& backend = objective_->options().fused ? cpu : plain;
  auto fused = backend.take<std::unique_ptr<Step>>(
      "the whole step", data_.positions.count > 1
                            ? Declined{"a row has targets at several positions"}
                            : backend.step(Route(network_, Estimator::mean), *objective_,
                                           data_.data, data_.weights, 1));
  if (fused) {
    step_ = *std::move(fused);
    return;
  }
  const auto terms = [this, positions = data_.positions](const Data& batch, const Tensor& weights) {
    const Latent output = positions.as_rows(forward(
        network_, batch.x, {.estimator = Estimator::mean, .fused = objective_->options().fused}));
    const Tensor each = objective_->loss()
                            ->per_row(output, Rows::targets(batch.y, positions))
                            .view({-1, positions.count})
                            .sum(1);
    const Tensor loss =
        objective_->options().loss_weight * (weights.defined() ? each * weights : each).mean();
    return Terms{.total = loss, .loss = loss, .divergence = torch::zeros_like(loss)};
  };
  auto step = std::make_unique<AutogradStep>(trainable_parameters(*objective_), data_.data, terms,
                                             [this] { objective_->project(); });
  step->weights = data_.weights;
  step_ = std::move(step);
}

void Potential::add_span(const Tensor& parameter) {
  Span span{.parameter = parameter,
            .gradient = parameter.grad(),
            .first = std::ssize(centre_),
            .size = parameter.numel()};
  Gaussian prior{.mean = parameter, .log_scale = torch::zeros_like(parameter)};
  double known = 1 / (other_parameters_sd * other_parameters_sd);
  for (const ObjectiveImpl::Block& block : objective_->blocks()) {
    if (!location_of(block.tensor).is_same(parameter)) continue;
    span.is_block = true;
    span.learned = block.tensor->prior().as<LearnedScalePriorImpl>();
    if (span.learned == nullptr && !trainable_parameters(*block.tensor->prior().ptr()).empty())
      refuse("gvi::sample_network: the prior of block \"", block.name,
             "\" has parameters of its own; freeze them");
    const auto gaussian = block.tensor->prior()->gaussian(parameter);
    known = gaussian && gaussian->diagonal() ? 1 : 0;
    if (known == 0) span.by_autograd = block.tensor->prior();
    if (gaussian && known == 1) prior = *gaussian;
  }
  const auto append = [&](std::vector<double>& to, const Tensor& values) {
    to.resize(span.first + span.size);
    copy_out(values.expand_as(parameter), to.data() + span.first);
  };
  append(centre_, prior.mean);
  append(unit, prior.log_scale.exp());
  append(start_, (parameter - prior.mean) / prior.log_scale.exp());
  precision.resize(centre_.size(), known);
  spans_.push_back(span);
}

Tensor Potential::start(bool afresh) const {
  const Tensor position = torch::tensor(start_, torch::kFloat64);
  for (const Span& span : spans_) {
    if (!afresh || !span.is_block) continue;
    const auto part = [&](const double* all) {
      return torch::from_blob(const_cast<double*>(all) + span.first, {span.size}, torch::kFloat64);
    };
    const Tensor sd = part(unit.data());
    const Tensor gaps = part(start_.data()) * sd;
    position.narrow(0, span.first, span.size)
        .copy_((gaps.mean() + gaps.std(false) * normal({span.size}, torch::kFloat64)) / sd);
  }
  return position;
}

void Potential::write(std::span<const double> position) {
  for (const Span& span : spans_) {
    if (span.scales >= 0) {
      const auto& groups = span.learned->options().groups;
      const auto moved = [&](std::int64_t k) {
        return position[span.scales + k] - start_[span.scales + k];
      };
      const std::int64_t width = span.learned->outputs();
      for (std::int64_t line = 0; line + 1 < span.size / width; ++line) {
        const std::int64_t first = span.first + line * width;
        const double log_factor = 0.5 * moved(0) + (groups.empty() ? 0 : moved(1 + groups[line]));
        std::fill_n(sd_.begin() + first, width, unit[first] * std::exp(log_factor));
      }
    }
    for (std::int64_t i = span.first; i < span.first + span.size; ++i)
      values_[i] = centre_[i] + sd_[i] * position[i];
    copy_in(values_.data() + span.first, span.parameter);
  }
  step_->project();
}

double Potential::add_prior(const Span& span, std::span<double> gradient) const {
  const torch::AutoGradMode graph(true);
  const Tensor weights = span.parameter.detach().unsqueeze(0).requires_grad_();
  const Tensor log_density = span.by_autograd->log_density(weights).sum();
  torch::from_blob(gradient.data() + span.first, weights.sizes(), torch::kFloat64)
      .sub_(on_host(torch::autograd::grad({log_density}, {weights})[0]));
  return -log_density.item<double>();
}

Epoch Potential::evaluate(std::span<const double> position, std::span<const std::int64_t> batch,
                          std::span<double> gradient) {
  const TargetsChecked checked;
  write(position);
  attached_->zero();
  Epoch value{.loss = loss_factor_ * step_->gradient(batch).loss};
  for (const Span& span : spans_) {
    const std::int64_t end = span.first + span.size;
    copy_out(span.gradient, gradient.data() + span.first);
    for (std::int64_t i = span.first; i < end; ++i) gradient[i] *= loss_factor_ * sd_[i];
    if (span.by_autograd) value.divergence += add_prior(span, gradient);
    if (span.is_block) continue;
    copy_out(span.parameter, values_.data() + span.first);
    for (std::int64_t i = span.first; i < end; ++i) {  // beyond a bound, the loss is flat
      if (std::abs(values_[i] - centre_[i] - position[i]) > 1e-5 * (1 + std::abs(values_[i])))
        gradient[i] = 0;
    }
  }
  for (const Span& span : spans_) {
    if (span.scales < 0) continue;
    const auto& groups = span.learned->options().groups;
    const std::int64_t width = span.learned->outputs();
    for (std::int64_t line = 0; line + 1 < span.size / width; ++line) {
      const double* slopes = gradient.data() + span.first + line * width;
      const double slope = std::transform_reduce(slopes, slopes + width,
                                                 position.data() + span.first + line * width, 0.0);
      gradient[span.scales] += 0.5 * slope;
      if (!groups.empty()) gradient[span.scales + 1 + groups[line]] += slope;
    }
  }
  for (std::int64_t i = 0; i < size(); ++i) gradient[i] += precision[i] * position[i];
  value.divergence +=
      0.5 * std::transform_reduce(precision.begin(), precision.end(), position.begin(), 0.0,
                                  std::plus(), [](double p, double z) { return p * z * z; });
  return value;
}

}  // namespace gvi::detail
