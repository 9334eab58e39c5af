#include <deque>

#include "base/simd/subnormals.hpp"
#include "cpu/fused/backend.hpp"
#include "cpu/fused/slots.hpp"
#include "cpu/stage/divergence_stage.hpp"
#include "cpu/stage/loss_stage.hpp"
#include "gvi/random.hpp"

namespace gvi::fused {
namespace {

/// All that one thread writes to.
struct Worker {
  Worker(const Chain& chain, const LossStage& loss, const loops::Loops& loops, Gradients sums)
      : gradients(std::move(sums)),
        formula(loss.formula_for(gradients)),
        runner(chain, loops, chain.chunk()),
        trace(runner.trace_size()) {
    for (const Stage& stage : chain.stages()) blocks.push_back(gradients.of(stage.posterior));
  }

  Gradients gradients;
  std::optional<Formula> formula;
  Runner runner;
  Floats trace;
  std::vector<loops::Block> blocks;
  std::int64_t loaded = -1;  // the first of the batch's rows that the trace holds
  double loss = 0;
};

/// A step as a chain of stages over flat buffers, with no graph: the layers, the loss, and then
/// each block's divergence. It takes the same draws as the tensor path.
class FusedStep final : public detail::Step {
 public:
  FusedStep(const ObjectiveImpl& objective, Chain chain, LossStage loss,
            std::vector<std::optional<DivergenceFormula>> divergences, Tensor x, std::int64_t draws,
            const loops::Loops& loops)
      : Step(detail::trainable_parameters(objective)),
        loops_(loops),
        x_(std::move(x)),
        draws_(draws),
        likelihood_(objective.loss()->likelihood()),
        chain_(std::move(chain)),
        loss_(std::move(loss)),
        noise_(chain_.stages().size()) {
    workers_.emplace_back(chain_, loss_, loops_, Gradients(parameters, gradients));
    const auto blocks = objective.blocks();
    for (std::size_t k = 0; k < blocks.size(); ++k) {
      divergences_.emplace_back(blocks[k], chain_.stages()[k].posterior, objective.options(),
                                std::move(divergences[k]), workers_[0].gradients);
    }
  }

  void begin_epoch() override {
    if (loss_.trace_holds(loops_, /*with_gradients=*/false)) return;
    loss_.drop_formula();
    for (Worker& worker : workers_) worker.formula.reset();
  }

  detail::StepValue gradient(std::span<const std::int64_t> batch) override {
    begin(batch);
    detail::StepValue value{.loss = loss_.takes_parts() ? loss_by_parts() : loss_of_whole_batch()};
    for (std::int64_t w = 1; w < slots_; ++w) {
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        gradients[i].add_(workers_[w].gradients.sums()[i]);
        workers_[w].gradients.sums()[i].zero_();
      }
    }
    if (loss_only) return value;
    for (DivergenceStage& stage : divergences_)
      value.divergence += stage.run(loops_, divergence_factor);
    return value;
  }

  void project() override {
    if (likelihood_) likelihood_->project();
    for (DivergenceStage& stage : divergences_) stage.project();
  }

 private:
  /// Divides the batch into parts, and those among the threads.
  void begin(std::span<const std::int64_t> batch) {
    constexpr std::int64_t least_products = 1 << 21;  // for each thread
    batch_ = batch;
    rows_ = std::ssize(batch);
    const std::int64_t products = chain_.weights() * rows_ * draws_;
    slots_ = products < 2 * least_products ? 1 : slots_for(products, least_products);
    const std::int64_t chunks_wanted = (slots_ + draws_ - 1) / draws_;
    chunk_ = std::min(chain_.chunk(), loops::padded((rows_ + chunks_wanted - 1) / chunks_wanted));
    chunks_ = (rows_ + chunk_ - 1) / chunk_;
    slots_ = std::min(slots_, chunks_ * draws_);
    while (std::ssize(workers_) < slots_) {
      std::vector<Tensor> sums = gradients;
      for (Tensor& sum : sums) sum = torch::zeros_like(sum);
      workers_.emplace_back(chain_, loss_, loops_, Gradients(parameters, sums));
    }
    for (Worker& worker : workers_) worker.loaded = -1;

    chain_.prepare(loops_);
    for (std::size_t k = 0; k < noise_.size(); ++k) {
      const Stage& stage = chain_.stages()[k];
      const std::int64_t lines = stage.kind == Stage::Kind::weights ? stage.lines : rows_;
      if (stage.draws()) noise_[k] = {detail::next_seed(), draws_ * lines * stage.outputs};
    }
    loss_.begin(loops_, batch);
  }

  /// Calls visit(worker, part) for each part, after its forward pass unless that is still `held`.
  void each_part(bool held, const auto& visit) {
    const auto work = [&](const Slot& slot) {
      [[maybe_unused]] const loops::FlushSubnormals flush;
      Worker& worker = workers_[slot.index];
      for (std::int64_t i = slot.first; i < slot.end; ++i) {
        const std::int64_t first = i % chunks_ * chunk_;
        const Part part{
            .draw = i / chunks_, .first = first, .rows = std::min(chunk_, rows_ - first)};
        if (std::exchange(worker.loaded, first) != first) {
          worker.runner.use(worker.trace.data(), part.rows);
          worker.runner.load(x_.const_data_ptr<float>(), batch_.data() + first);
        }
        if (!held) worker.runner.forward(noise_, part, rows_);
        visit(worker, part);
      }
    };
    const std::int64_t parts = chunks_ * draws_;
    slots_ == 1 ? work({0, 0, parts}) : over_slots(parts, slots_, work);
  }

  double loss_by_parts() {
    each_part(/*held=*/false, [&](Worker& worker, const Part& part) {
      worker.loss += loss_.run(loops_, *worker.formula, worker.runner.outputs(), part);
      worker.runner.backward(worker.blocks);
    });
    double total = 0;
    for (Worker& worker : workers_) total += std::exchange(worker.loss, 0);
    return total;
  }

  /// It keeps only the outputs, and repeats a forward pass that a later one has overwritten.
  double loss_of_whole_batch() {
    const std::int64_t width = chain_.outputs();
    const std::int64_t covariances = chain_.covariances();
    const auto blank = [&] {
      const Tensor mean = torch::empty({draws_, rows_, width}, torch::kFloat32);
      if (chain_.correlated()) return Latent(mean, mean.new_empty({draws_, rows_, width, width}));
      return Latent(mean, covariances > 0 ? torch::empty_like(mean) : Tensor());
    };
    const auto at = [&](const Latent& latent, const Part& part) {
      const std::int64_t row = part.draw * rows_ + part.first;
      return std::pair(
          latent.mean.data_ptr<float>() + row * width,
          covariances > 0 ? latent.covariance.data_ptr<float>() + row * covariances : nullptr);
    };
    const Latent output = blank();
    const Latent slopes = blank();
    each_part(/*held=*/false, [&](Worker& worker, const Part& part) {
      const auto [mean, covariance] = at(output, part);
      worker.runner.write_outputs(mean, covariance);
    });

    double total = 0;
    if (std::optional<Formula>& formula = workers_[0].formula) {
      const Part all{.draw = 0, .first = 0, .rows = rows_};
      const auto [mean, variance] = at(output, all);
      const auto [d_mean, d_variance] = at(slopes, all);
      const Layout layout{.cell = 1, .row = width, .draw = rows_ * width};
      total = loss_.run(loops_, *formula, {mean, variance, d_mean, d_variance, layout}, all);
    } else {
      total = loss_.run(output, slopes, workers_[0].gradients);
    }

    each_part(/*held=*/chunks_ * draws_ == slots_, [&](Worker& worker, const Part& part) {
      const auto [d_mean, d_covariance] = at(slopes, part);
      worker.runner.read_gradients(d_mean, d_covariance);
      worker.runner.backward(worker.blocks);
    });
    return total;
  }

  const loops::Loops& loops_;
  Tensor x_;
  std::int64_t draws_;
  Likelihood likelihood_;
  Chain chain_;
  LossStage loss_;
  std::deque<Worker> workers_;  // the first adds to the step's own gradients
  std::vector<DivergenceStage> divergences_;

  // For the present batch.
  std::span<const std::int64_t> batch_;
  std::int64_t rows_ = 0;
  std::int64_t chunk_ = 0;
  std::int64_t chunks_ = 0;
  std::int64_t slots_ = 1;
  std::vector<NoiseSource> noise_;  // one for each stage
};

}  // namespace

Attempt<std::unique_ptr<detail::Step>> CpuBackend::step(const detail::Route& route,
                                                        const ObjectiveImpl& objective,
                                                        const Data& data, const Tensor& weights,
                                                        std::int64_t draws) const {
  GVI_TRY(chain, Chain::of(route));
  if (!is_flat_float(data.x) || !is_flat_float(data.y)) return not_flat_float;
  const Loss& loss = objective.loss();
  const Tensor y = data.y.dim() == 1 ? data.y.unsqueeze(1) : data.y;
  if (data.x.dim() != 2 || data.x.size(1) != chain.inputs() || y.dim() != 2 ||
      !suits(loss, chain.outputs(), y.size(1))) {
    return Declined{"it takes one row of inputs for each row of targets"};
  }
  const auto blocks = objective.blocks();
  const auto same = [](const ObjectiveImpl::Block& block, const Stage& stage) {
    const auto posterior = match_family(block.tensor);
    return posterior.index() == 1 && std::get<1>(posterior).mean.is_same(stage.posterior.mean);
  };
  if (!std::ranges::equal(blocks, chain.stages(), same))
    return Declined{"the objective's blocks are not the network's layers"};
  if (!chain.draws()) draws = 1;

  const LossInputs inputs{.outputs = chain.outputs(),
                          .targets = y.size(1),
                          .moments = chain.covariances() > 0,
                          .draws = loss->couples_draws() ? draws : 1,
                          .weighted = weights.defined()};
  Attempt<LossFormula> attempt =
      chain.correlated() ? Declined{"the outputs are correlated"} : LossFormula::of(loss, inputs);
  if (const auto* made = std::get_if<LossFormula>(&attempt);
      made != nullptr && made->is_traced &&
      !LossStage(objective, *made, y, weights, draws).trace_holds(loops_, /*with_gradients=*/true))
    attempt = Declined{"it is not the same function of each row and each draw"};
  auto formula = take<LossFormula>("the loss", std::move(attempt));
  std::vector<std::optional<DivergenceFormula>> divergences;
  divergences.reserve(blocks.size());
  for (const auto& block : blocks) {
    divergences.push_back(
        take("the divergence", DivergenceFormula::of(block, objective.options().divergence_draws)));
  }
  return std::make_unique<FusedStep>(objective, std::move(chain),
                                     LossStage(objective, std::move(formula), y, weights, draws),
                                     std::move(divergences), data.x, draws, loops_);
}

}  // namespace gvi::fused
