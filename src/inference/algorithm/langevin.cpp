// Several Langevin chains, which meet after each round so that a run can report and be saved.

#include <iomanip>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/seed.hpp"
#include "gvi/random.hpp"
#include "gvi/train/sample.hpp"
#include "inference/algorithm/langevin_chain.hpp"
#include "inference/run/cluster.hpp"

namespace gvi {
namespace detail {
namespace {

constexpr std::int64_t rounds = 50;
constexpr std::int64_t minibatch = 256;

ChainPlan chain_plan(const SampleOptions& options, const Energy& energy) {
  constexpr const char* where = "gvi::langevin";
  const std::int64_t rows = energy.rows;
  positive(where, "chains", options.chains);
  const std::int64_t draws = positive(where, "draws", options.draws);
  const bool is_cheap = static_cast<double>(rows) * energy.cost_per_row <= 2e7;
  const std::int64_t batch =
      std::min(rows, options.batch_size != 0 ? positive(where, "batch_size", options.batch_size)
                     : is_cheap              ? rows
                                             : minibatch);
  const std::int64_t given =
      options.steps != 0 ? options.steps : options.epochs * ((rows + batch - 1) / batch);
  const std::int64_t usual =
      batch == rows ? 3000 : std::clamp<std::int64_t>(60 * rows / batch, 6000, 40'000);
  const std::int64_t steps =
      std::max({given == 0 ? usual : positive(where, "steps", given), 2 * draws, rounds});
  const double usual_error = energy.is_deep ? 0.1 : 5e-4;
  return {.start_steps = steps / 2,
          .start_batch = batch < rows ? batch : std::min(rows, minibatch),
          .steps = steps,
          .batch = batch,
          .draws = draws,
          .learning_rate = positive(where, "learning_rate", options.learning_rate),
          .energy_error = options.energy_error == 0
                              ? usual_error
                              : positive(where, "energy_error", options.energy_error)};
}

/// Each thread has its own copy of the energy, and takes any chain.
class Langevin final : public Algorithm {
 public:
  Langevin(Problem& problem, const Team& team, const SampleOptions& options)
      : problem_(problem), team_(team) {
    const Energy& energy = *energies_.emplace_back(problem.energy());
    chain_ = chain_plan(options, energy);
    const std::int64_t own =
        (options.chains - team.cluster.rank + team.cluster.size - 1) / team.cluster.size;
    while (std::ssize(energies_) < std::min<std::int64_t>(team.workers, own)) {
      std::unique_ptr<Energy> copy = energy.copy();
      if (!copy) break;
      energies_.push_back(std::move(copy));
    }
    const std::vector<std::int64_t> shape{options.chains,
                                          LangevinChain::working_lines + chain_.draws,
                                          LangevinChain::size_for(energy)};
    require_memory(24 * static_cast<double>(c10::multiply_integers(shape)), "sampling",
                   "use fewer chains, fewer draws or a smaller model");
    states_ = torch::zeros(shape, torch::kFloat64);
    epochs = rounds;
    seed = options.seed;
    plan = {.estimator = Estimator::mean,
            .draws = 1,
            .batch_size = chain_.batch,
            .epochs = chain_.steps * chain_.batch / energy.rows,
            .cost = energy.cost_per_row * static_cast<double>(chain_.batch),
            .decisions = energy.decisions};
  }

  Epoch step(const Turn& turn) override {
    const Tensor values = torch::zeros({states_.size(0), 2}, torch::kFloat64);
    auto cells = values.accessor<double, 2>();
    team_.share(states_.size(0), std::ssize(energies_), [&](std::int64_t k, std::int64_t thread) {
      const RandomScope scope(mix(mix(seed, k), turn.epoch));
      LangevinChain chain(chain_, *energies_[thread], states_[k]);
      if (turn.epoch == 0) chain.start(/*afresh=*/k > 0);
      const Epoch value = chain.advance(chain_.total() * turn.epoch / rounds,
                                        chain_.total() * (turn.epoch + 1) / rounds);
      cells[k][0] = value.loss;
      cells[k][1] = value.divergence;
    });
    team_.gather(values);
    const Tensor mean = values.mean(0) / energies_[0]->rows;
    return {.loss = mean[0].item<double>(), .divergence = mean[1].item<double>()};
  }

  NamedTensors state() const override {
    team_.gather(states_);
    return {{"chains", states_}};
  }

  Posterior finish(FitSummary& summary) override {
    team_.gather(states_);
    summary.steps = chain_.steps;
    double undone = 0;
    for (const Tensor& state : states_.unbind())
      undone = std::max(undone, LangevinChain::undone(chain_, state));
    if (undone > 0.2)
      summary.messages.push_back(
          warning("steps-undone", "a chain undid ", std::setprecision(2), 100 * undone,
                  "% of its steps, as their error was wild, so its draws may be biased"));
    return problem_.drawn(
        states_.slice(1, LangevinChain::working_lines).slice(2, 0, energies_[0]->size()));
  }

 private:
  Problem& problem_;
  const Team& team_;
  std::vector<std::unique_ptr<Energy>> energies_;
  ChainPlan chain_;
  Tensor states_;
};

}  // namespace
}  // namespace detail

AlgorithmFactory langevin(const SampleOptions& options) {
  return [options](Problem& problem, const Team& team) {
    std::unique_ptr<Algorithm> made;
    detail::together(team.cluster,
                     [&] { made = std::make_unique<detail::Langevin>(problem, team, options); });
    return made;
  };
}

}  // namespace gvi
