// With the other files here, a program as it was written against release 0.2. It uses the headers
// and the main names that 0.1 lacked. Never edit it to suit a later release.
#pragma once

#include <gvi/blackbox/draws.hpp>
#include <gvi/blackbox/named.hpp>
#include <gvi/blackbox/particles.hpp>
#include <gvi/data/output.hpp>
#include <gvi/divergence/formula.hpp>
#include <gvi/likelihood/predictive.hpp>
#include <gvi/loss/formula.hpp>
#include <gvi/message.hpp>
#include <gvi/models/catalogue.hpp>
#include <gvi/models/setting_list.hpp>
#include <gvi/nn/bayes_layer.hpp>
#include <gvi/nn/bayesian.hpp>
#include <gvi/symbol.hpp>
#include <gvi/train/calibrate.hpp>
#include <gvi/train/joint.hpp>
#include <gvi/train/loader.hpp>
#include <gvi/train/natural.hpp>
#include <gvi/train/optimiser.hpp>
#include <gvi/train/plan.hpp>
#include <gvi/train/sample.hpp>

#include "../0.1/program.hpp"

void use_modules();
void use_samplers();
void use_gps();
void use_models();
