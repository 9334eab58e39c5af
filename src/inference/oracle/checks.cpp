#include "gvi/oracle/checks.hpp"

#include <torch/autograd.h>

#include "base/error.hpp"
#include "gvi/random.hpp"

namespace gvi {
namespace {

/// Runs `body`, which adds problems. An exception is one more.
Check collect_problems(const std::function<void(std::vector<std::string>&)>& body) {
  const RandomScope scope(0);
  Check check;
  try {
    body(check.problems);
  } catch (const c10::Error& error) {
    check.problems.emplace_back(error.what_without_backtrace());
  } catch (const std::exception& error) {
    check.problems.emplace_back(error.what());
  }
  return check;
}

template <class Interface>
Piece<Interface> wide_copy(const Piece<Interface>& piece) {
  Piece<Interface> copy = piece.clone();
  copy.ptr()->to(torch::kCPU);
  copy.ptr()->to(torch::kFloat64);
  return copy;
}

void add_gradient_problems(std::vector<std::string>& problems,
                           const std::function<Tensor()>& function,
                           std::vector<Tensor> parameters) {
  std::erase_if(parameters, [](const Tensor& t) { return !t.requires_grad(); });
  const Check check = check_gradient(function, parameters, {.tolerance = 1e-5});
  problems.insert(problems.end(), check.problems.begin(), check.problems.end());
}

void perturb(const Family& family, double size) {
  for (const Tensor& p : family.ptr()->parameters())
    p.detach().add_(size * normal(p.sizes(), p.options()));
}

}  // namespace

std::string Check::report() const {
  std::string lines;
  for (const std::string& problem : problems) lines += problem + '\n';
  return lines;
}

Check check_gradient(const std::function<Tensor()>& function, const std::vector<Tensor>& parameters,
                     const GradientCheckOptions& options) {
  constexpr const char* where = "gvi::check_gradient";
  detail::positive(where, "step", options.step);
  if (parameters.empty()) detail::refuse(where, ": there are no parameters to check");
  for (const Tensor& parameter : parameters) {
    detail::require(parameter.scalar_type() == torch::kFloat64 && parameter.requires_grad(), where,
                    "a parameter's dtype", parameter.dtype(), "float64, with requires_grad");
  }
  const auto evaluate = [&] {
    const RandomScope scope(0);
    return function();
  };
  const Tensor value = evaluate();
  detail::require(value.numel() == 1, where, "the function's shape", value.sizes(), "a scalar's");
  const std::vector<Tensor> gradients =
      value.requires_grad()
          ? torch::autograd::grad({value}, parameters, {}, false, false, /*allow_unused=*/true)
          : std::vector<Tensor>(parameters.size());

  const torch::NoGradGuard no_grad;
  Check check;
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    const Tensor entries = parameters[p].view(-1);
    for (std::int64_t i = 0; i < entries.numel(); ++i) {
      const auto start = entries[i].item<double>();
      const auto at = [&](double offset) {
        entries[i].fill_(start + offset);
        const auto result = evaluate().item<double>();
        entries[i].fill_(start);
        return result;
      };
      const double numeric = (at(options.step) - at(-options.step)) / (2 * options.step);
      const double analytic = gradients[p].defined() ? gradients[p].flatten()[i].item<double>() : 0;
      const double size = std::max({1.0, std::abs(numeric), std::abs(analytic)});
      if (std::abs(numeric - analytic) <= options.tolerance * size) continue;
      check.problems.push_back(detail::text("parameter ", p, ", entry ", i, ": the gradient is ",
                                            analytic, " by autograd, but ", numeric,
                                            " by differences"));
      break;
    }
  }
  return check;
}

Check check_loss(const Loss& loss, const Tensor& y) {
  return collect_problems([&](std::vector<std::string>& problems) {
    const Loss copy = wide_copy(loss);
    const Targets targets(y, torch::kFloat64);
    const std::int64_t rows = y.size(0);
    const std::int64_t outputs = copy->outputs(targets.values.size(1));
    const Tensor f = normal({3, rows, outputs}, torch::kFloat64).requires_grad_();
    if (!copy->per_row(f, y).isfinite().all().item<bool>())
      problems.emplace_back("it is not finite");
    std::vector<Tensor> parameters = copy.ptr()->parameters();
    parameters.insert(parameters.begin(), f);
    add_gradient_problems(problems, [&] { return copy->forward(f, y); }, parameters);

    copy->forward(f, torch::full_like(targets.values, NAN)).backward();
    if (f.grad().defined() && f.grad().ne(0).any().item<bool>()) {
      problems.emplace_back("a missing target has a gradient; sum the cells with Targets::sum");
    }
    const Latent gaussian(f[0].detach(), torch::full_like(f[0], 0.3));
    if (const Tensor exact = copy->closed_form(gaussian, targets); exact.defined()) {
      const Tensor draws = copy->evaluate(gaussian.sample(20'000), targets);
      if (((draws.mean(0) - exact[0]).abs() > 0.05 * draws.std(0) + 1e-9).any().item<bool>()) {
        problems.emplace_back("closed_form() is not the mean of evaluate()");
      }
    }
  });
}

Check check_divergence(const Divergence& divergence) {
  return collect_problems([&](std::vector<std::string>& problems) {
    const Divergence copy = wide_copy(divergence);
    const GaussianPrior prior(1.5, 0.25);
    const BlockOptions at_prior{.prior = prior, .initial_scale = 1.5};
    const Tensor centre = torch::full({3}, 0.25, torch::kFloat64);
    const auto zero = copy->forward(RandomTensor(centre, at_prior)).item<double>();
    if (std::abs(zero) > 1e-8)
      problems.push_back(detail::text("at the prior it is ", zero, ", not 0"));
    for (const double scale : {0.01, 0.3, 1.0, 1.6}) {
      const RandomTensor block(centre, BlockOptions{.prior = prior, .initial_scale = scale});
      perturb(block->family(), 0.3);
      copy->project(block);
      const auto value = copy->forward(block).item<double>();
      if (value <= 0) problems.push_back(detail::text("away from the prior it is ", value));
      add_gradient_problems(problems, [&] { return copy->forward(block); }, block->parameters());
    }
  });
}

Check check_family(const FamilyFactory& make_family) {
  return collect_problems([&](std::vector<std::string>& problems) {
    constexpr std::int64_t count = 40'000;
    const Tensor centre = normal({2, 3}, torch::kFloat64);
    const Family family = make_family(centre, 0.5).clone();
    const Tensor start = family->sample(count);
    const Tensor terms = family->log_density(start);
    if (start.sizes() != at::IntArrayRef{count, 2, 3} || terms.dim() != 3 ||
        terms.sizes().slice(0, 2) != start.sizes().slice(0, 2) || 3 % terms.size(2) != 0) {
      detail::refuse("for a [2, 3] block, draws are ", start.sizes(), " and log densities ",
                     terms.sizes());
    }
    if ((start.mean(0) - centre).abs().max().item<double>() > 0.05) {
      problems.emplace_back("it does not start at the given mean");
    }
    perturb(family, 0.05);
    add_gradient_problems(
        problems,
        [&] {
          return family->sample(2).square().sum() + family->log_density(centre.unsqueeze(0)).sum();
        },
        family.ptr()->parameters());

    // Importance weights for a narrower Gaussian average 1 only under the draws' own density.
    const Tensor x = family->sample(count);
    const Gaussian narrow{.mean = x.mean(0), .log_scale = (0.7 * x.std(0)).log()};
    const Tensor weights = (narrow.log_density(x).sum(2) - family->log_density(x).sum(2)).exp();
    if (!((weights.mean(0) - 1).abs().max().item<double>() < 0.04)) {
      problems.emplace_back("log_density() is not the normalised density of sample()");
    }
  });
}

}  // namespace gvi
