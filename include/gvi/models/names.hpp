#pragma once

#include <string>

#include "gvi/divergence/divergence.hpp"
#include "gvi/loss/loss.hpp"
#include "gvi/models/architectures.hpp"
#include "gvi/models/catalogue.hpp"

// The catalogue's pieces by their command-line names, NAME or NAME:PARAMETER. An unknown name
// throws std::invalid_argument, listing the known ones.
namespace gvi {

Likelihood make_likelihood(const std::string& name, const LikelihoodSetup& setup = {});
/// Losses that need no likelihood ignore it.
Loss make_loss(const std::string& name, const Likelihood& likelihood);
Divergence make_divergence(const std::string& name);
FamilyFactory make_family(const std::string& name);
Prior make_prior(const std::string& name);
/// Also sums of products, each over chosen inputs, as in "rbf+linear[2,3]*periodic:7[1]".
KernelFactory make_kernel(const std::string& name);

}  // namespace gvi
