#pragma once

// Predictive is declared with the likelihoods.
#include "gvi/likelihood/predictive.hpp"
