#include "cpu/stage/runner.hpp"

#include "base/simd/subnormals.hpp"

namespace gvi::fused {
namespace {

using Kind = Stage::Kind;

/// `b_step` is the floats along a line of `b`.
void multiply_by_blas(const loops::Product& p, std::int64_t b_step = 1) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  [[maybe_unused]] const loops::KeepSubnormals keep;
  const auto matrix = [](const float* values, at::IntArrayRef sizes, at::IntArrayRef strides) {
    return at::from_blob(const_cast<float*>(values), sizes, strides, at::kFloat);
  };
  const Tensor out = matrix(p.out, {p.lines, p.width}, {p.out_line, 1});
  out.addmm_(matrix(p.a, {p.lines, p.inner}, {p.a_line, p.a_step}),
             matrix(p.b, {p.inner, p.width}, {p.b_line, b_step}), p.accumulates ? 1 : 0);
  if (p.rectifies) out.relu_();
  if (p.gate != nullptr) {
    at::Tensor result = out;
    at::threshold_backward_out(result, out, matrix(p.gate, out.sizes(), out.strides()), 0);
  }
}

/// The BLAS first copies the weights, which only many rows repay.
bool takes_blas(std::int64_t lines, std::int64_t columns, std::int64_t rows) {
  return is_wide(lines, columns) && rows > 64;
}

}  // namespace

Runner::Runner(const Chain& chain, const loops::Loops& loops, std::int64_t most_rows)
    : chain_(chain),
      stages_(chain.stages()),
      loops_(loops),
      most_rows_(most_rows),
      places_(stages_.size() + 1),
      drawn_(stages_.size()),
      windows_(stages_.size()) {
  const auto take = [&](std::int64_t lines) {
    return std::exchange(trace_lines_, trace_lines_ + lines);
  };
  std::int64_t widest = chain.covariances();
  std::int64_t most_weights = chain.covariances() * stages_.back().inputs;
  for (std::size_t k = 0; k < stages_.size(); ++k) {
    const Stage& stage = stages_[k];
    const std::int64_t weights = stage.lines * stage.outputs;
    Place& place = places_[k];
    place.value = take(stage.lines);
    if (stage.marginalises()) {
      place.square = take(stage.lines);
      place.variance = take(stage.kind == Kind::moments ? chain.covariances() : stage.outputs);
    }
    if (stage.kind == Kind::moments && chain.carries_tail()) place.spread = take(stage.inputs);
    if (stage.kind == Kind::weights) drawn_[k].weights = drawn_[k].slope = Floats(weights);
    widest = std::max({widest, stage.inputs, stage.outputs});
    most_weights = std::max(most_weights, weights);
  }
  if (chain.covariances() == 0) places_.back().value = take(chain.outputs());
  for (std::size_t k = 0; k < stages_.size(); ++k) {  // fewer lines stay in a faster cache
    const bool in_place = stages_[k].kind < Kind::rectified && !keeps_slope(stages_[k].activation);
    places_[k].mean = in_place ? places_[k + 1].value : take(stages_[k].outputs);
  }
  take(loops::widest_vector);  // for multiply_transposed to read

  const std::int64_t size = loops::padded(widest) * loops::padded(most_rows);
  scratch_ = Floats(6 * size + most_weights);
  float* next = scratch_.data();
  for (float** part :
       {&d_.mean, &d_.variance, &d_.value, &d_.square, &d_.spread, &transposed_, &d_weights_})
    *part = std::exchange(next, next + (part == &d_weights_ ? 0 : size));
}

void Runner::use(float* trace, std::int64_t rows) {
  trace_ = trace;
  rows_ = rows;
  stride_ = loops::padded(rows);
}

void Runner::load(const float* x, const std::int64_t* chosen) {
  const std::int64_t inputs = chain_.inputs();
  const auto take = [&](std::int64_t first, std::int64_t count, const Place& to, std::int64_t at) {
    float* values = line(to.value + at);
    loops_.transpose({rows_, count, x + first, inputs, values, stride_, chosen});
    if (to.square < 0) return;
    loops_.activate({count * stride_, loops::Activation::identity, values, nullptr, values,
                     line(to.square + at), nullptr},
                    nullptr);
  };
  take(0, stages_[0].inputs, places_[0], 0);
  for (std::size_t k = 0; k < stages_.size(); ++k) {  // a bias is the weight of an input of 1
    if (const std::int64_t carried = stages_[k].carried; carried > 0)
      take(inputs - carried, carried, places_[k], stages_[k].inputs - carried);
    if (stages_[k].lines == stages_[k].inputs) continue;
    for (const std::int64_t first : {places_[k].value, places_[k].square}) {
      if (first >= 0) std::fill_n(line(first + stages_[k].inputs), stride_, 1.0F);
    }
  }
}

loops::Units Runner::units(std::size_t k) const {
  return {.size = stages_[k].outputs * stride_,
          .activation = stages_[k].activation,
          .mean = line(places_[k].mean),
          .variance = line(places_[k].variance),
          .value = line(places_[k + 1].value),
          .square = line(places_[k + 1].square),
          .spread = line(places_[k + 1].spread)};
}

const float* Runner::weights(std::size_t k) const {
  return stages_[k].kind == Kind::weights ? drawn_[k].weights.data() : stages_[k].mean;
}

bool Runner::rectifies_in_products(std::size_t k) const {
  return !stages_[k].marginalises() && stages_[k].activation == loops::Activation::relu;
}

std::int64_t Runner::variance_line(std::size_t k) const {
  return places_[k].spread >= 0 ? (stages_[k].outputs + 1) * stride_ : stride_;
}

void Runner::draw_weights(std::size_t k, const NoiseSource& source, std::int64_t number) {
  Drawn& drawn = drawn_[k];
  if (drawn.version == chain_.version() && drawn.number == number) return;
  drawn.version = chain_.version();
  drawn.number = number;
  const Stage& stage = stages_[k];
  const std::int64_t size = stage.lines * stage.outputs;
  loops_.draw_weights(size, stage.mean, stage.spread.data(),
                      windows_[k].at(loops_, source, number * size, size), drawn.weights.data(),
                      drawn.slope.data());
}

void Runner::forward(std::span<const NoiseSource> noise, const Part& part,
                     std::int64_t batch_rows) {
  for (std::size_t k = 0; k < stages_.size(); ++k) {
    const Stage& stage = stages_[k];
    const Place& in = places_[k];
    const loops::Units out = units(k);
    const std::int64_t width = stage.outputs;
    if (stage.kind == Kind::weights) draw_weights(k, noise[k], part.draw);
    to_outputs(weights(k), stage.lines, width, line(in.value), out.mean, stride_, false,
               rectifies_in_products(k));
    if (rectifies_in_products(k)) continue;
    if (in.spread >= 0)  // outputs share the hidden units, so they are correlated
      to_outputs(chain_.pairs(), stage.inputs, width * width, line(in.spread), out.variance,
                 stride_);
    if (stage.marginalises()) {
      to_outputs(stage.spread.data(), stage.lines, width, line(in.square), out.variance,
                 variance_line(k), in.spread >= 0);
    }
    if (stage.kind == Kind::local) {
      const std::int64_t first = (part.draw * batch_rows + part.first) * width;
      loops_.transpose({rows_, width, windows_[k].at(loops_, noise[k], first, rows_ * width), width,
                        transposed_, stride_});
    }
    if (stage.kind == Kind::rectified) {
      loops_.rectify(out);
    } else if (stage.kind != Kind::moments) {
      loops_.activate(out, transposed_);
    }
  }
}

Outputs Runner::outputs() {
  const bool drawn = chain_.covariances() == 0;
  const Place& last = places_[stages_.size() - 1];
  const Outputs outputs{.mean = line(drawn ? places_.back().value : last.mean),
                        .covariance = drawn ? nullptr : line(last.variance),
                        .d_mean = drawn ? d_.value : d_.mean,
                        .d_covariance = drawn ? nullptr : d_.variance,
                        .layout = {.cell = stride_}};
  if (rows_ < stride_) {
    std::fill_n(outputs.d_mean, chain_.outputs() * stride_, 0.0F);
    std::fill_n(d_.variance, chain_.covariances() * stride_, 0.0F);
  }
  return outputs;
}

void Runner::write_outputs(float* mean, float* covariance) {
  const Outputs lines = outputs();
  const auto write = [&](const float* from, std::int64_t width, float* to) {
    if (width > 0) loops_.transpose({width, rows_, from, stride_, to, width});
  };
  write(lines.mean, chain_.outputs(), mean);
  write(lines.covariance, chain_.covariances(), covariance);
}

void Runner::read_gradients(const float* d_mean, const float* d_covariance) {
  const Outputs lines = outputs();
  const auto read = [&](const float* from, std::int64_t width, float* to) {
    if (width > 0) loops_.transpose({rows_, width, from, width, to, stride_});
  };
  read(d_mean, chain_.outputs(), lines.d_mean);
  read(d_covariance, chain_.covariances(), lines.d_covariance);
}

void Runner::backward(std::span<const loops::Block> blocks, float* d_x) {
  for (std::size_t k = stages_.size(); k-- > 0;) {
    if (rectifies_in_products(k) && k + 1 < stages_.size()) {
      std::swap(d_.mean, d_.value);
    } else if (stages_[k].kind != Kind::moments) {
      loops::UnitGradients in_place = d_;
      in_place.mean = d_.value;
      (stages_[k].kind == Kind::rectified ? loops_.rectify_backward : loops_.activate_backward)(
          units(k), in_place);
      std::swap(d_.mean, d_.value);
    }
    add_weight_gradients(k, blocks[k]);
    if (k > 0 || d_x != nullptr) pass_back(k);
  }
  if (d_x == nullptr) return;
  const std::int64_t inputs = chain_.inputs();
  if (stages_[0].marginalises()) {
    const float* x = line(places_[0].value);
    for (std::int64_t i = 0; i < inputs * stride_; ++i) d_.value[i] += 2 * x[i] * d_.square[i];
  }
  loops_.transpose({inputs, rows_, d_.value, stride_, d_x, inputs});
}

void Runner::add_weight_gradients(std::size_t k, const loops::Block& block) {
  const Stage& stage = stages_[k];
  const Place& in = places_[k];
  if (stage.kind == Kind::weights) {
    to_weights(d_weights_, stage.lines, stage.outputs, line(in.value), d_.mean, stride_);
    loops_.add_gradient(block.size, d_weights_, drawn_[k].slope.data(), block.d_mean,
                        block.d_log_variance);
    return;
  }
  to_weights(block.d_mean, stage.lines, stage.outputs, line(in.value), d_.mean, stride_,
             /*accumulates=*/true);
  if (!stage.marginalises()) return;
  to_weights(d_weights_, stage.lines, stage.outputs, line(in.square), d_.variance,
             variance_line(k));
  loops_.add_gradient(block.size, d_weights_, stage.spread.data(), nullptr, block.d_log_variance);
  if (in.spread >= 0) add_pair_gradients(block);
}

void Runner::add_pair_gradients(const loops::Block& block) {
  const Stage& last = stages_.back();
  const std::int64_t width = last.outputs;
  to_weights(d_weights_, last.inputs, width * width, line(places_.end()[-2].spread), d_.variance,
             stride_);
  if (width == 1) {
    for (std::int64_t i = 0; i < last.inputs; ++i)
      block.d_mean[i] += 2 * d_weights_[i] * last.mean[i];
    return;
  }
  const float* d_pair = d_weights_;
  for (std::int64_t unit = 0; unit < last.inputs * width; unit += width) {
    for (std::int64_t a = unit; a < unit + width; ++a) {
      for (std::int64_t b = unit; b < unit + width; ++b, ++d_pair) {
        block.d_mean[a] += *d_pair * last.mean[b];
        block.d_mean[b] += *d_pair * last.mean[a];
      }
    }
  }
}

void Runner::pass_back(std::size_t k) {
  const Stage& stage = stages_[k];
  const std::int64_t units = stage.inputs - stage.carried;
  to_inputs(weights(k), units, stage.outputs, d_.value, d_.mean, stride_,
            k > 0 && rectifies_in_products(k - 1) ? line(places_[k].value) : nullptr);
  if (stage.marginalises())
    to_inputs(stage.spread.data(), units, stage.outputs, d_.square, d_.variance, variance_line(k));
  if (places_[k].spread >= 0)
    to_inputs(chain_.pairs(), stage.inputs, chain_.covariances(), d_.spread, d_.variance, stride_);
}

void Runner::to_outputs(const float* w, std::int64_t lines, std::int64_t columns, const float* in,
                        float* out, std::int64_t out_line, bool accumulates, bool rectifies) const {
  const loops::Product product{columns, lines,   stride_, w,        1,           columns,
                               in,      stride_, out,     out_line, accumulates, rectifies};
  takes_blas(lines, columns, rows_) ? multiply_by_blas(product) : loops_.multiply(product);
}

void Runner::to_inputs(const float* w, std::int64_t lines, std::int64_t columns, float* d_in,
                       const float* d_out, std::int64_t out_line, const float* gate) const {
  const loops::Product product{lines,    columns, stride_, w,     columns, 1,   d_out,
                               out_line, d_in,    stride_, false, false,   gate};
  takes_blas(lines, columns, rows_) ? multiply_by_blas(product) : loops_.multiply(product);
}

void Runner::to_weights(float* d_w, std::int64_t lines, std::int64_t columns, const float* in,
                        const float* d_out, std::int64_t out_line, bool accumulates) {
  loops::Product product{lines, rows_,    columns, in,      stride_,    1,
                         d_out, out_line, d_w,     columns, accumulates};
  if (takes_blas(lines, columns, rows_)) {
    product.b_line = 1;
    multiply_by_blas(product, out_line);
    return;
  }
  // A few columns are cheaper as dot products than as one more vector, mostly empty.
  const std::int64_t spare = columns % loops::widest_vector;
  const std::int64_t whole = spare <= 3 ? columns - spare : columns;
  if (whole < columns) {
    loops_.multiply_transposed({lines, stride_, spare, in, stride_, 1, d_out + whole * out_line,
                                out_line, d_w + whole, columns, accumulates});
  }
  if (whole == 0) return;
  product.width = whole;
  product.b = transposed_;
  product.b_line = loops::padded(whole);
  loops_.transpose({whole, rows_, d_out, out_line, transposed_, product.b_line});
  loops_.multiply(product);
}

}  // namespace gvi::fused
