// Compiled once per instruction set, with GVI_ISA naming its namespace. Everything that these
// headers define lives in that namespace, so the linker cannot mix the sets up.

#include "cpu/loops/adam.hpp"
#include "cpu/loops/draw.hpp"
#include "cpu/loops/normal.hpp"
#include "cpu/loops/row_dots.hpp"
#include "cpu/loops/tail.hpp"
#include "cpu/loops/terms.hpp"
#include "cpu/loops/weights.hpp"

#define GVI_QUOTE(name) #name
#define GVI_NAME(name) GVI_QUOTE(name)

namespace gvi::loops::GVI_ISA {

extern const Loops table;
const Loops table = {.name = GVI_NAME(GVI_ISA),
                     .tail_forward = tail_forward,
                     .tail_backward = tail_backward,
                     .loss = loss,
                     .weights_step = weights_step,
                     .draw_forward = draw_forward,
                     .draw_backward = draw_backward,
                     .heteroscedastic_loss = heteroscedastic_loss,
                     .categorical_loss = categorical_loss,
                     .divergence = divergence,
                     .adam = adam,
                     .normal = normal,
                     .row_dots = row_dots,
                     .row_dots_backward = row_dots_backward};

}  // namespace gvi::loops::GVI_ISA
