#include "cpu/loops/adam.hpp"
#include "cpu/loops/matrix.hpp"
#include "cpu/loops/natural.hpp"
#include "cpu/loops/program.hpp"
#include "cpu/loops/row_dots.hpp"
#include "cpu/loops/steps.hpp"
#include "cpu/loops/units.hpp"
#include "cpu/loops/weight_update.hpp"
#include "cpu/loops/weights.hpp"

namespace gvi::loops {

template <>
const Loops& compiled_loops<InstructionSet::GVI_ISA>() {
  static constexpr Loops loops{.set = InstructionSet::GVI_ISA,
                               .run_program = GVI_ISA::run_program,
                               .run_steps = GVI_ISA::run_steps,
                               .multiply = GVI_ISA::multiply,
                               .multiply_transposed = GVI_ISA::multiply_transposed,
                               .transpose = GVI_ISA::transpose,
                               .activate = GVI_ISA::activate,
                               .activate_backward = GVI_ISA::activate_backward,
                               .rectify = GVI_ISA::rectify,
                               .rectify_backward = GVI_ISA::rectify_backward,
                               .exponentiate = GVI_ISA::exponentiate,
                               .draw_weights = GVI_ISA::draw_weights,
                               .add_gradient = GVI_ISA::add_gradient,
                               .adam = GVI_ISA::adam,
                               .adam_float64 = GVI_ISA::adam_float64,
                               .natural = GVI_ISA::natural,
                               .all_finite = GVI_ISA::all_finite,
                               .update_weights = GVI_ISA::update_weights,
                               .weight_coordinates = GVI_ISA::weight_coordinates,
                               .row_dots = GVI_ISA::row_dots,
                               .row_dots_backward = GVI_ISA::row_dots_backward};
  return loops;
}

}  // namespace gvi::loops
