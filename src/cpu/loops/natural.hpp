#pragma once

#include "base/simd/vector.hpp"
#include "cpu/loops/loops.hpp"

/// A mean-field block's natural-gradient update, in place.
namespace gvi::loops::GVI_ISA {

inline void natural(const NaturalUpdate& update, const NaturalBlock& block) {
  [[maybe_unused]] const FlushSubnormals flush;
  using Rule = NaturalUpdate;
  const NaturalUpdate u = update;
  const NaturalBlock b = block;
  for (std::int64_t i = 0; i < b.size; i += lanes) {
    const std::int64_t left = b.size - i;
    const Vec give = reciprocal(at_least(u.stiffness_factor * load(b.stiffness + i, left), 1e-30F));
    const Vec log_variance = load(b.log_variance + i, left);
    const Vec momentum = Rule::momentum_decay * load(b.momentum + i, left) +
                         (1 - Rule::momentum_decay) * load(b.d_mean + i, left);
    const Vec sd = exp(0.5F * log_variance);
    const Vec reach = at_least(Rule::reach_in_sds * sd, 1);
    const Vec newton = sd * sd * momentum * give * (Rule::newton_steps / u.momentum_share);
    add_to(b.mean + i, -u.rate * (newton > reach ? reach : (newton < -reach ? -reach : newton)),
           left);
    store(b.momentum + i, momentum, left);

    const Vec slope =
        at_least(at_most(2.0F * load(b.d_log_variance + i, left) * give, 1e12F), -1e12F);
    const Vec square =
        (1 - u.square_share) * load(b.square + i, left) + u.square_share * slope * slope;
    const Vec damped = Rule::typical_change * inverse_sqrt(square + 1e-12F);
    store(b.log_variance + i, log_variance - slope * at_most(damped, u.pace), left);
    store(b.square + i, square, left);
  }
}

}  // namespace gvi::loops::GVI_ISA
