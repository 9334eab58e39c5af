#include "inference/network/sample.hpp"

#include <chrono>
#include <deque>
#include <iomanip>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "base/parallel.hpp"
#include "base/seed.hpp"
#include "gvi/divergence/power.hpp"
#include "gvi/random.hpp"
#include "inference/algorithm/langevin_chain.hpp"
#include "inference/predict/draws.hpp"
#include "inference/run/cluster.hpp"
#include "layers/nn/mode.hpp"
#include "layers/nn/network_traits.hpp"
#include "pieces/loss/targets_checked.hpp"

namespace gvi {
namespace detail {
namespace {

/// Chains meet this often, to report progress and perhaps to be saved.
constexpr std::int64_t rounds = 50;
constexpr std::int64_t minibatch = 256;

void check_for_sampling(const ObjectiveImpl& objective) {
  const auto blocks = objective.blocks();
  for (const ObjectiveImpl::Block& block : blocks) {
    if (block.divergence.as<KlDivergenceImpl>() == nullptr)
      refuse("the unrestricted family needs the KL divergence: under ", block.divergence.describe(),
             " the posterior has no density that a sampler could follow. Use KL at another weight, "
             "or a parametric family");
    if (block.weight != blocks[0].weight)
      refuse(
          "the unrestricted family takes one divergence weight: its layers are not independent, "
          "so their divergences cannot be weighed apart");
  }
  if (objective.loss()->preferred_draws() > 1 && objective.loss()->couples_draws())
    refuse("the unrestricted family needs a loss that scores one draw, and ",
           objective.loss().describe(), " scores several together");
}

std::int64_t default_sample_steps(std::int64_t rows, std::int64_t batch) {
  return batch == rows ? 3000 : std::clamp<std::int64_t>(60 * rows / batch, 6000, 40'000);
}

ChainPlan itinerary_for(const SampleOptions& options, std::int64_t rows, double cost_per_row,
                        std::size_t blocks) {
  constexpr const char* where = "gvi::sample_network";
  positive(where, "chains", options.chains);
  const std::int64_t draws = positive(where, "draws", options.draws);
  const std::int64_t batch =
      options.batch_size == 0 ? default_sample_batch(rows, cost_per_row)
                              : std::min(positive(where, "batch_size", options.batch_size), rows);
  const std::int64_t wanted = options.steps == 0 ? default_sample_steps(rows, batch)
                                                 : positive(where, "steps", options.steps);
  const std::int64_t steps = std::max({wanted, 2 * draws, rounds});
  const double usual_error = blocks == 1 ? 5e-4 : 0.1;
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

/// A run of several chains. Each worker has its own copy of the model, and takes any chain.
class ChainRun {
 public:
  ChainRun(const Network& network, const Objective& objective, const Rows& rows,
           const ChainPlan& itinerary, const SampleOptions& options)
      : itinerary_(itinerary), options_(options) {
    for (std::int64_t k = options.cluster.rank; k < options.chains; k += options.cluster.size)
      own_.push_back(k);
    const std::int64_t workers =
        copyable(network) ? std::min<std::int64_t>(options.workers, std::ssize(own_)) : 1;
    for (std::int64_t i = 1; i < workers; ++i) {
      const Objective copy = std::static_pointer_cast<ObjectiveImpl>(objective->clone());
      potentials_.emplace_back(std::static_pointer_cast<torch::nn::SequentialImpl>(copy->network()),
                               copy, rows);
    }
    potentials_.emplace_back(network, objective, rows);
    const std::vector<std::int64_t> shape{
        options.chains, LangevinChain::working_lines + itinerary.draws, potentials_[0].size()};
    require_memory(24 * static_cast<double>(c10::multiply_integers(shape)), "sampling",
                   "use fewer chains, fewer draws or a smaller model");
    states_ = torch::zeros(shape, torch::kFloat64);
    if (!options.resume) return;
    const TrainingState& saved = *options.resume;
    if (saved.tensors.size() != 1 || saved.tensors[0].sizes() != states_.sizes() ||
        std::ssize(saved.history) > rounds)
      refuse("gvi::sample_network: the state to resume from belongs to another run");
    states_.copy_(saved.tensors[0]);
    history = saved.history;
  }

  const std::vector<Decision>& decisions() const { return potentials_.back().decisions(); }

  /// Returns false if it was stopped. Either way, every rank then has every chain.
  bool run() {
    using Clock = std::chrono::steady_clock;
    auto saved = Clock::now();
    bool stops = false;
    while (std::ssize(history) < rounds && !stops) {
      take_round();
      const double share = static_cast<double>(history.size()) / rounds;
      stops = on_any_rank(options_.cluster, options_.on_progress && !options_.on_progress(share));
      const bool is_due = std::chrono::duration<double>(Clock::now() - saved).count() >=
                          options_.checkpoint_seconds;
      if (!on_any_rank(options_.cluster, options_.on_checkpoint && (stops || is_due))) continue;
      share_states();
      together(options_.cluster, [&] {
        if (options_.on_checkpoint)
          options_.on_checkpoint(
              {.history = history, .tensors = {states_.clone()}, .names = {"chains"}});
      });
      saved = Clock::now();
    }
    share_states();
    return !stops;
  }

  /// `[chains * draws, coordinates]`.
  Tensor draws() const { return states_.slice(1, LangevinChain::working_lines).flatten(0, 1); }
  double most_undone() const {
    double most = 0;
    for (const Tensor& state : states_.unbind())
      most = std::max(most, LangevinChain::undone(itinerary_, state));
    return most;
  }

  std::vector<Epoch> history;

 private:
  void take_round() {
    const auto round = std::ssize(history);
    const Tensor values = torch::zeros({options_.chains, 2}, torch::kFloat64);
    auto cells = values.accessor<double, 2>();
    const auto workers = std::ssize(potentials_);
    together(options_.cluster, [&] {
      run_jobs(workers, static_cast<int>(workers), [&](std::int64_t worker) {
        const TargetsChecked checked;
        for (std::int64_t i = worker; i < std::ssize(own_); i += workers) {
          const std::int64_t chain = own_[i];
          const RandomScope scope(mix(mix(options_.seed, chain), round));
          LangevinChain walk(itinerary_, potentials_[worker], states_[chain]);
          if (round == 0) walk.start(/*afresh=*/chain > 0);
          const StepValue value = walk.advance(itinerary_.total() * round / rounds,
                                               itinerary_.total() * (round + 1) / rounds);
          cells[chain][0] = value.loss;
          cells[chain][1] = value.divergence;
        }
      });
    });
    if (options_.cluster.size > 1) options_.cluster.sum(values);
    const Tensor mean = values.mean(0) / potentials_[0].rows();
    history.push_back({.loss = mean[0].item<double>(), .divergence = mean[1].item<double>()});
  }

  void share_states() {
    if (options_.cluster.size == 1) return;
    for (std::int64_t k = 0; k < options_.chains; ++k) {
      if (std::ranges::count(own_, k) == 0) states_[k].zero_();
    }
    options_.cluster.sum(states_);
  }

  const ChainPlan& itinerary_;
  const SampleOptions& options_;
  std::vector<std::int64_t> own_;  // this rank's chains
  std::deque<Potential> potentials_;
  Tensor states_;
};

/// Names the columns of `flat`, and leaves each parameter at draw number `shown`.
NetworkDraws name_draws(const Objective& objective, const Tensor& flat, std::int64_t shown) {
  NetworkDraws draws;
  const Likelihood& likelihood = objective->loss()->likelihood();
  std::int64_t first = 0;
  for (const auto& [path, parameter] : sampled_parameters(objective.ptr())) {
    const Tensor values =
        flat.narrow(1, std::exchange(first, first + parameter.numel()), parameter.numel())
            .to(parameter.dtype(), false, /*copy=*/true)
            .contiguous();
    std::vector<std::int64_t> shape = parameter.sizes().vec();
    shape.insert(shape.begin(), flat.size(0));
    parameter.detach().copy_(values.view(shape)[shown]);
    const auto list = [&, &own = parameter](const torch::nn::Module& module, NamedTensors& to) {
      for (const auto& [name, other] : trainable_parameters(module)) {
        if (other.is_same(own)) to.emplace_back(name, values.view(shape));
      }
    };
    list(*objective->network(), draws.network);
    if (likelihood) list(*likelihood.ptr(), draws.likelihood);
  }
  return draws;
}

void add_messages(SampleSummary& summary, std::int64_t chains, double undone) {
  constexpr const char* advice = "Use more steps, or a smaller network";
  const auto percent = [](double share) { return text(std::setprecision(2), 100 * share, "%"); };
  if (summary.disagreement > 0.5) {
    summary.messages.push_back(warning(
        "chains-disagree", "the chains disagree: ", percent(summary.disagreement),
        " of the predictive's variance lies between them, so some have not found the posterior. ",
        advice));
  } else {
    summary.messages.push_back(chains == 1
                                   ? info("chains", "there is one chain, so nothing checks it")
                                   : info("chains", "the ", chains,
                                          " chains agree: ", percent(summary.disagreement),
                                          " of the predictive's variance lies between them"));
  }
  if (undone > 0.2)
    summary.messages.push_back(
        warning("steps-undone", "a chain undid ", percent(undone),
                " of its steps, as their error was wild, so its draws may be biased"));
}

}  // namespace

std::int64_t default_sample_batch(std::int64_t rows, double cost_per_row) {
  return static_cast<double>(rows) * cost_per_row <= 2e7 ? rows : std::min(rows, minibatch);
}

}  // namespace detail

SampleSummary sample_network(const Network& network, const Objective& objective, const Data& data,
                             const SampleOptions& options) {
  using namespace detail;
  const NetworkTraits traits(network);
  const ModeGuard evaluating(*network.ptr(), false);
  Rows rows;
  ChainPlan itinerary{};
  std::unique_ptr<ChainRun> chains;
  together(options.cluster, [&] {
    if (network.ptr() != objective->network())
      refuse("gvi::sample_network: the objective was made for another network");
    if (traits.workload.covariances > 0)
      refuse(
          "gvi::sample_network: a GP layer's output is random even given its block, so it cannot "
          "be "
          "sampled");
    check_for_sampling(*objective);
    move_beside(objective->blocks().back().tensor->mean(), *objective->loss().ptr());
    rows = checked_rows(network, *objective, data, options.weights, options.output_dim,
                        "gvi::sample_network");
    if (rows.data.y.isnan().all().item<bool>())
      refuse("gvi::sample_network: every target is missing");
    require(objective->options().rows == data.x.size(0), "gvi::sample_network",
            "the objective's rows", objective->options().rows, text("the data's ", data.x.size(0)));
    itinerary =
        itinerary_for(options, data.x.size(0), traits.workload.per_row, objective->blocks().size());
    chains = std::make_unique<ChainRun>(network, objective, rows, itinerary, options);
  });
  const bool finished = chains->run();
  SampleSummary summary{
      .draws = {},
      .history = chains->history,
      .steps = itinerary.steps,
      .plan = {.estimator = Estimator::mean,
               .draws = 1,
               .batch_size = itinerary.batch,
               .epochs = itinerary.steps * itinerary.batch / data.x.size(0),
               .cost = traits.workload.per_row * static_cast<double>(itinerary.batch),
               .decisions = chains->decisions()}};
  if (!finished) return summary;
  summary.draws = name_draws(objective, chains->draws(), itinerary.draws - 1);
  summary.disagreement =
      disagreement(network, objective->loss(), summary.draws, options.chains, rows);
  add_messages(summary, options.chains, chains->most_undone());
  const auto is_cold = [&](const ObjectiveImpl::Block& block) {
    return block.tensor->prior().as<LearnedScalePriorImpl>() != nullptr &&
           objective->options().loss_weight > 1.2 * block.weight;
  };
  if (std::ranges::any_of(objective->blocks(), is_cold))
    summary.messages.push_back(
        warning("scales-overfit",
                "the loss outweighs the divergence, so the prior's learned scales can grow until "
                "the network fits the "
                "noise. Check the fit on held-out rows, or use equal weights"));
  return summary;
}

}  // namespace gvi
