#include "cpu/loops/adam.hpp"
#include "cpu/loops/draw.hpp"
#include "cpu/loops/natural.hpp"
#include "cpu/loops/program.hpp"
#include "cpu/loops/row_dots.hpp"
#include "cpu/loops/tail.hpp"
#include "cpu/loops/weights.hpp"

namespace gvi::loops {

template <>
const Loops& compiled_loops<InstructionSet::GVI_ISA>() {
  static constexpr Loops loops{.set = InstructionSet::GVI_ISA,
                               .run_program = GVI_ISA::run_program,
                               .tail_forward = GVI_ISA::tail_forward,
                               .tail_backward = GVI_ISA::tail_backward,
                               .weights_step = GVI_ISA::weights_step,
                               .draw_forward = GVI_ISA::draw_forward,
                               .draw_backward = GVI_ISA::draw_backward,
                               .adam = GVI_ISA::adam,
                               .adam_float64 = GVI_ISA::adam_float64,
                               .natural = GVI_ISA::natural,
                               .row_dots = GVI_ISA::row_dots,
                               .row_dots_backward = GVI_ISA::row_dots_backward};
  return loops;
}

}  // namespace gvi::loops
