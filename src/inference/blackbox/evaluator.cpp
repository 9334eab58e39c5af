#include "inference/blackbox/evaluator.hpp"

#include <torch/autograd.h>

#include <ranges>

#include "gvi/random.hpp"

namespace gvi::detail {
namespace {

using Part = Evaluator::Part;

bool has_gradient(Part part) { return part <= Part::prior; }

/// The same gradients, `[count, size]`, which autograd can differentiate once more. It takes their
/// change along a direction by central differences.
struct Slopes : torch::autograd::Function<Slopes> {
  struct Source : torch::CustomClassHolder {
    Source(const Evaluator& evaluator, Part part) : evaluator(evaluator), part(part) {}
    const Evaluator& evaluator;
    Part part;
  };

  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& theta,
                        const Tensor& slopes, const c10::IValue& source) {
    context->save_for_backward({theta});
    context->saved_data["source"] = source;
    return slopes.clone();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& along) {
    const auto source =
        c10::static_intrusive_pointer_cast<Source>(context->saved_data["source"].toCapsule());
    const Tensor theta = on_host(context->get_saved_variables()[0].detach());
    const Tensor direction = on_host(along[0].detach());
    const Tensor step = 1e-5 / direction.abs().amax(1, true).clamp_min(1e-100);
    const auto slopes_at = [&](const Tensor& points) {
      return source->evaluator(source->part, points).slice(1, 1);
    };
    const Tensor change = slopes_at(theta + step * direction) - slopes_at(theta - step * direction);
    return {beside(along[0], change / (2 * step)), Tensor(), Tensor()};
  }
};

/// A value whose gradient is already known.
struct Replayed : torch::autograd::Function<Replayed> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& theta,
                        const Tensor& found, const c10::IValue& source) {
    context->save_for_backward({theta, found});
    context->saved_data["source"] = source;
    return found.select(1, 0).clone();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& factors) {
    const auto saved = context->get_saved_variables();
    Tensor slopes = saved[1].slice(1, 1);
    if (torch::GradMode::is_enabled())
      slopes = Slopes::apply(saved[0], slopes, context->saved_data["source"]);
    return {factors[0].unsqueeze(1) * slopes, Tensor(), Tensor()};
  }
};

}  // namespace

Evaluator::Evaluator(BlackBoxModel model, Data data, double prior_weight, std::string obstacle)
    : model(std::move(model)),
      data(std::move(data)),
      prior_weight(prior_weight),
      obstacle_(std::move(obstacle)) {
  try {
    if (obstacle_.empty()) record();
  } catch (const Untraceable& error) {
    obstacle_ = error.what();
    has_failed_ = true;
    compiled_.clear();
    cells_.clear();
    tape_.reset();
  }
}

void Evaluator::record() {
  if (!model.record) throw Untraceable("recording is turned off");
  if (!model.start.is_cpu()) throw Untraceable("it is not on the CPU");
  const RandomScope scope(0);
  const Tensor start = on_host(model.start.detach());
  int checks = 0;
  for (int attempt = 0; attempt < 24 && checks < 2; ++attempt) {
    const Tensor point =
        start + std::exp2(-attempt / 4) * normal({1, start.size(0)}, start.options());
    if (!tape_) {
      if (!record_at(point)) tape_.reset();
    } else if (const Tensor wanted = under_autograd(Part::energy, point);
               wanted.isfinite().all().item<bool>()) {
      compare(Part::energy, point, wanted);
      ++checks;
    }
  }
  if (checks < 2) throw Untraceable("it is seldom finite near its start");
}

bool Evaluator::record_at(const Tensor& point) {
  tape_ = std::make_unique<Tape>(Tape::Use::whole);
  Trace trace(*tape_);
  const torch::AutoGradMode graph(true);
  const Tensor theta = point.to(model.start.scalar_type(), false, /*copy=*/true).requires_grad_();
  trace.bind(theta, inputs_ = tape_->input(theta.size(1)));
  Evaluation found;
  try {
    trace.record([&] { found = evaluate(model, theta, data); });
  } catch (const c10::LinAlgError&) {
    return false;
  } catch (const NumericalError&) {
    return false;
  }
  const Tensor energy = value_of(Part::energy, found);
  const Tensor wanted = on_host(
      torch::cat({energy.detach().unsqueeze(1), torch::autograd::grad({energy}, {theta})[0]}, 1));
  if (!wanted.isfinite().all().item<bool>()) return false;

  const auto symbol = [&](const Tensor& t) { return Symbol(tape_.get(), trace.cells_of(t)); };
  const Symbol losses = symbol(found.losses);
  const Symbol loss = model.loss_weight * Symbol(tape_.get(), {tape_->sum(losses.cells())});
  const Symbol prior = -symbol(found.log_prior);
  cells_ = {{Part::energy, (loss + prior_weight * prior).cells()},
            {Part::loss, loss.cells()},
            {Part::prior, prior.cells()},
            {Part::rows,
             (found.log_densities.defined() ? symbol(found.log_densities) : -losses).cells()}};
  cells_[Part::density] = cells_[Part::energy];
  cells_[Part::rows].append(
      (model.loss_weight * losses.narrow(-1, 0, std::ssize(cells_[Part::rows]))).cells());
  for (const auto& [name, value] : found.values) {
    cells_[Part::values].append(trace.cells_of(value));
    widths_.emplace_back(name, value.numel());
  }
  surprises_ = trace.surprises();
  if (tape_->full()) throw Untraceable("it has so many rows that LibTorch runs it as fast");
  if (trace.saw(torch::kFloat32)) tolerance_ = 1e-3;
  compare(Part::energy, point, wanted);
  return true;
}

fused::Replay Evaluator::replay(Part part) const {
  const std::scoped_lock lock(mutex_);
  if (const auto known = compiled_.find(part); known != compiled_.end()) return known->second;
  Symbol::Cells results{surprises_};
  results.append(cells_.at(part));
  if (has_gradient(part)) {
    const std::vector<Affine> derivatives = tape_->differentiate(results[1]);
    for (const Affine& input : inputs_.cells()) results.push_back(derivatives[input.node]);
  }
  return compiled_.try_emplace(part, *tape_, results).first->second;
}

void Evaluator::compare(Part part, const Tensor& point, const Tensor& wanted) const {
  fused::Replay replayed = replay(part);
  replayed.run(point.contiguous().const_data_ptr<double>());
  if (replayed.result(0) != 0) {
    branches_ = true;
    return;
  }
  const Tensor flat = wanted.contiguous();
  const std::span numbers(flat.const_data_ptr<double>(), flat.numel());
  const double largest =
      std::ranges::max(numbers | std::views::transform([](double x) { return std::abs(x); }));
  for (std::size_t k = 0; k < numbers.size(); ++k) {
    const double allowed = tolerance_ * (1 + std::abs(numbers[k]) + 1e-3 * largest);
    if (!(std::abs(replayed.result(k + 1) - numbers[k]) <= allowed))
      throw Untraceable(
          "its recording disagrees with autograd, as it would if it drew numbers, kept state, "
          "had a gradient of its own or read a tensor's memory");
  }
}

void Evaluator::check(const Tensor& points) const {
  if (!is_recorded()) return;
  fused::Replay replayed = replay(Part::energy);
  for (const Tensor& point : on_host(points).split(1)) {
    const Tensor wanted = under_autograd(Part::density, point);
    replayed.run(point.contiguous().const_data_ptr<double>());
    // Rounding may differ by more than at the start, where a matrix is nearly singular.
    const auto value = wanted[0][0].item<double>();
    if (replayed.result(0) == 0 && std::isfinite(value) &&
        !(std::abs(replayed.result(1) - value) <= 0.01 + tolerance_ * std::abs(value)))
      throw Untraceable(
          "its recording disagrees with autograd at some draws, as it would if it branched on a "
          "tensor's memory");
  }
}

Tensor Evaluator::value_of(Part part, const Evaluation& found) const {
  if (part == Part::prior) return -found.log_prior;
  if (part == Part::rows) {
    const Tensor densities = found.log_densities.defined() ? found.log_densities : -found.losses;
    return torch::cat({densities, model.loss_weight * found.losses.narrow(1, 0, densities.size(1))},
                      1);
  }
  if (part == Part::values) {
    std::vector<Tensor> parts;
    for (const auto& [name, value] : found.values) parts.push_back(on_host(value));
    return torch::cat(parts, 1);
  }
  const Tensor loss = model.loss_weight * found.losses.sum(1);
  return part == Part::loss ? loss : loss.sub(found.log_prior, prior_weight);
}

Tensor Evaluator::value_at(Part part, const Tensor& theta) const {
  const std::scoped_lock lock(mutex_);
  if (part == Part::prior) return -model.prior->log_density(theta.unsqueeze(1)).sum({1, 2});
  if (part == Part::loss) return losses_of(model, theta, data).sum(1);
  return value_of(part, evaluate(model, theta, data));
}

Tensor Evaluator::under_autograd(Part part, const Tensor& points) const {
  const auto in_parts = [&](std::int64_t count) {
    std::vector<Tensor> parts;
    for (const Tensor& some : points.split(count)) parts.push_back(under_autograd(part, some));
    return torch::cat(parts);
  };
  const std::int64_t most =
      is_of_one_draw(model) ? 1 : std::max<std::int64_t>(4, 2'000'000 / rows_of(data));
  if (points.size(0) > most) return in_parts(most);
  const auto nowhere = [&] {
    if (part > Part::density) throw;
    if (points.size(0) > 1) return in_parts(1);
    return points.new_full({1, has_gradient(part) ? 1 + points.size(1) : 1}, NAN);
  };
  try {
    const torch::AutoGradMode graph(has_gradient(part));
    const Tensor theta = beside(model.start, points).detach().requires_grad_(has_gradient(part));
    Tensor found = value_at(part, theta).view({points.size(0), -1});
    if (has_gradient(part)) {
      const Tensor slope =
          found.requires_grad()  // as a flat prior does not
              ? torch::autograd::grad({found}, {theta}, {torch::ones_like(found)})[0]
              : torch::zeros_like(theta);
      found = torch::cat({found.detach(), slope}, 1);
    }
    return on_host(found);
  } catch (const c10::LinAlgError&) {
    return nowhere();
  } catch (const NumericalError&) {
    return nowhere();
  }
}

// A point that only fails assertions has no density, unless the model catches their errors.
Tensor Evaluator::off_tape(Part part, const Tensor& point, double surprises) const {
  if (surprises >= 1 || !has_gradient(part)) return under_autograd(part, point);
  if (rejections_ >= 8) return point.new_full({1, 1 + point.size(1)}, NAN);
  Tensor found = under_autograd(part, point);
  rejections_ += found[0][0].isnan().item<bool>() ? 1 : INT32_MIN;
  return found;
}

Tensor Evaluator::operator()(Part part, const Tensor& points) const {
  const Tensor at = on_host(points.detach()).contiguous();
  if (!is_recorded()) return under_autograd(part, at);
  const std::scoped_lock lock(mutex_);
  if (!compiled_.contains(part)) replay(part);
  fused::Replay& replayed = compiled_.at(part);
  const std::int64_t width = std::ssize(replayed.schedule().results) - 1;
  Tensor found = at.new_empty({at.size(0), width});
  auto* next = found.data_ptr<double>();
  for (std::int64_t k = 0; k < at.size(0); ++k) {
    replayed.run(at.const_data_ptr<double>() + k * at.size(1));
    for (std::int64_t j = 1; j <= width; ++j) *next++ = replayed.result(j);
    if (const double surprises = replayed.result(0); surprises != 0)
      found[k].copy_(off_tape(part, at.narrow(0, k, 1), surprises)[0]);
  }
  return found;
}

Tensor Evaluator::differentiable(Part part, const Tensor& theta) const {
  if (!is_recorded()) return value_at(part, theta);
  return Replayed::apply(
      theta, beside(theta, (*this)(part, theta)),
      c10::IValue::make_capsule(c10::make_intrusive<Slopes::Source>(*this, part)));
}

NamedTensors Evaluator::values(const Tensor& theta) const {
  if (!is_recorded() || widths_.empty()) {
    const std::scoped_lock lock(mutex_);
    const Tensor flat = beside(model.start, theta);
    return model.named_values ? model.named_values(flat) : NamedTensors{{"theta", flat}};
  }
  const Tensor all = (*this)(Part::values, theta);
  NamedTensors named;
  std::int64_t first = 0;
  for (const auto& [name, width] : widths_)
    named.emplace_back(name, all.narrow(1, std::exchange(first, first + width), width));
  return named;
}

}  // namespace gvi::detail
