#include "inference/linear/jackknife.hpp"

#include "base/messages.hpp"

namespace gvi::detail {
namespace {

/// A unit whose leverage is this near to 1 alone decides a direction.
constexpr double least_share_left = 1e-4;

/// Under a robust loss the noise sets each row's weight, so a row also moves the mean through it.
struct ThroughNoise {
  Tensor scores;  // [rows, parameters]: each row's slope in the noise
  Tensor pull;    // [coordinates, parameters]: the change in the mean's gradient for a unit of that
  Tensor lost;    // the curvature that the mean loses, because the noise follows it
};

ThroughNoise through_noise(const RowLosses& losses, const OutputMoments& at, const Tensor& values) {
  const Tensor noise = losses.noise();
  const double nudge = RowLosses::nudge;
  std::vector<Tensor> scores;
  std::vector<Tensor> crosses;
  std::vector<Tensor> curvatures;
  for (const Tensor& step : (nudge * torch::eye(noise.size(0), noise.options())).unbind()) {
    losses.set_noise(noise + step);
    const RowSlopes up = losses.slopes(at);
    const Tensor above = losses.only_slopes ? losses.noise_slopes(at).mv(step) : up.value - values;
    losses.set_noise(noise - step);
    const RowSlopes down = losses.slopes(at);
    const Tensor below =
        losses.only_slopes ? losses.noise_slopes(at).mv(step) : values - down.value;
    scores.push_back((above + below) / (2 * nudge));
    crosses.push_back(losses.gradient((up.slope - down.slope) / (2 * nudge)));
    curvatures.push_back(losses.weights.dot(above - below) /
                         ((losses.only_slopes ? 2 : 1) * nudge * nudge));
  }
  losses.set_noise(noise);
  const Tensor cross = torch::stack(crosses, 1);
  const Tensor curvature = torch::stack(curvatures);
  const Tensor pull = torch::where(curvature > 0, cross / curvature, 0);
  return {torch::stack(scores, 1), pull, pull.mm(cross.t())};
}

/// The rows of each unit that is left out, in batches `[units, rows]` of units of one size.
std::vector<Tensor> units_of(std::int64_t rows, const Tensor& groups) {
  if (!groups.defined()) return {torch::arange(rows).unsqueeze(1)};
  const auto [keys, order] = groups.sort();
  const Tensor sizes = std::get<2>(torch::unique_consecutive(keys, false, /*return_counts=*/true));
  const Tensor firsts = sizes.cumsum(0) - sizes;
  std::vector<Tensor> batches;
  for (const Tensor& size : std::get<0>(torch::unique_dim(sizes, 0)).unbind()) {
    batches.push_back(order.take(firsts.masked_select(sizes == size).unsqueeze(1) +
                                 torch::arange(size.item<std::int64_t>())));
  }
  return batches;
}

/// The eigenvalues of each unit's curvature `z' curved`, and their axes as rows. Both arguments are
/// `[units, cells, coordinates]`.
std::pair<Tensor, Tensor> leverages(const Tensor& z, const Tensor& curved) {
  if (z.size(1) == 1) return {(z * curved).sum(2), z * z.square().sum(2, true).rsqrt()};
  const auto [span, upper] = torch::linalg_qr(z.mT());
  const auto [values, vectors] = torch::linalg_eigh(upper.bmm(curved.bmm(span)));
  return {values, span.bmm(vectors).mT()};
}

}  // namespace

std::optional<Jackknifed> jackknife(const Design& design, const RowLosses& losses,
                                    const LinearOptimum& optimum,
                                    const DeterministicOptions& options,
                                    std::vector<Message>& messages) {
  const auto& [at, own_factor, prior, is_update] = optimum;
  const std::int64_t rows = design.x.size(0);
  const std::int64_t size = own_factor.size(0);
  const bool is_grouped = options.groups.defined();
  const std::vector<Tensor> batches = units_of(rows, options.groups);
  // A row with a frequency stands for that many, which are left out one at a time.
  const Tensor copies = is_grouped || options.sampling_weights
                            ? torch::ones_like(losses.weights)
                            : (losses.weights / losses.loss_weight).clamp_min(1);
  const Tensor weights = losses.weights / copies;
  double units = 0;
  for (const Tensor& batch : batches) units += copies.take(batch.select(1, 0)).sum().item<double>();
  const RowSlopes slopes = losses.slopes(at);

  // Uneven sampling weights make the rows worth fewer (Kish 1965). So does a loss with corners,
  // whose curvature comes from the few rows that are near them.
  const Tensor say =
      losses.loss()->likelihood() ? weights : weights * slopes.curvature.flatten(1).sum(1);
  const auto worth = (copies.dot(say).square() / copies.dot(say.square())).item<double>();
  const double pinned = (size - (own_factor * prior.mm(own_factor)).sum()).item<double>() /
                        static_cast<double>(losses.outputs);
  const double freedom =
      std::round(is_grouped ? units - 1 : std::min(units - pinned, std::fmax(worth - pinned, 3)));
  if (freedom < 1 && (is_grouped || !is_update)) {
    messages.push_back(info("intervals", "there are too few ", is_grouped ? "groups" : "rows",
                            " for the jackknife, so intervals are the posterior's own"));
    return std::nullopt;
  }
  messages.push_back(info("intervals", "intervals come from the jackknife over ",
                          is_grouped ? text(std::llround(units), " groups") : "rows",
                          ", so they allow for a wrong model"));

  const ThroughNoise noise = losses.loss()->can_collapse() && losses.noise().numel() > 0
                                 ? through_noise(losses, at, slopes.value)
                                 : ThroughNoise();
  Tensor curvature = losses.hessian(slopes.curvature) + prior;
  if (noise.lost.defined()) curvature -= noise.lost;
  // From here on, coordinates are those in which that curvature is the identity.
  const auto [values, vectors] = torch::linalg_eigh(own_factor.t().mm(curvature).mm(own_factor));
  const Tensor factor = own_factor.mm(vectors * values.abs().clamp_min(1e-6).rsqrt());
  const Tensor to_rows = by_output(design.to_seen, factor).view({design.size(), -1});
  const Tensor pull = noise.pull.defined() ? noise.pull.t().mm(factor) : Tensor();

  const Tensor moved = factor.new_zeros({size, size});
  const Tensor kept = factor.t().mm(prior).mm(factor);
  for (const Tensor& batch : batches) {
    for (const Tensor& some :
         batch.split(1 + rows_at_once(size * losses.outputs) / batch.size(1))) {
      const auto of = [index = some.flatten()](const Tensor& all) {
        return all.index_select(0, index);
      };
      const auto by_unit = [&](const Tensor& each) { return each.view({some.size(0), -1, size}); };
      const Tensor weight = of(weights).view({-1, 1, 1});
      const Tensor z = design.centred(of(design.x)).mm(to_rows).view({-1, losses.outputs, size});
      const Tensor each = weight * of(slopes.curvature);
      const auto [leverage, axes] =
          leverages(by_unit(z), by_unit(losses.outputs == 1 ? each * z : each.bmm(z)));
      Tensor gradient = by_unit(weight * of(slopes.slope).unsqueeze(2) * z).sum(1);
      if (pull.defined())
        gradient -= by_unit((weight.squeeze(2) * of(noise.scores)).mm(pull)).sum(1);
      const Tensor is_alone = leverage > 1 - least_share_left;
      const Tensor gain = (leverage / (1 - leverage)).masked_fill_(is_alone, -1);
      const Tensor along = (axes * gradient.unsqueeze(1)).sum(2) * gain;
      const Tensor move = (gradient + (along.unsqueeze(2) * axes).sum(1))
                              .mul_(copies.take(some.slice(1, 0, 1)).sqrt());
      moved.addmm_(move.t(), move);
      const Tensor alone = axes.index({is_alone});
      kept.addmm_(alone.t(), alone);
    }
  }
  const double share = is_grouped ? (units - 1) / units : 1;
  const auto [variances, axes] = torch::linalg_eigh(share * moved + kept);
  return Jackknifed{.factor = factor.mm(axes * variances.clamp_min(1e-12).sqrt()),
                    .degrees_of_freedom = is_update && !is_grouped ? 0 : freedom};
}

}  // namespace gvi::detail
