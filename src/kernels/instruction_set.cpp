// Compiled once per instruction set, with GVI_ISA naming its namespace. Everything that these
// headers define lives in that namespace, so the linker cannot mix the sets up.

#include "kernels/adam.hpp"
#include "kernels/draw.hpp"
#include "kernels/normal.hpp"
#include "kernels/row_dots.hpp"
#include "kernels/tail.hpp"
#include "kernels/terms.hpp"
#include "kernels/weights.hpp"

#define GVI_QUOTE(name) #name
#define GVI_NAME(name) GVI_QUOTE(name)

namespace gvi::kernels::GVI_ISA {

extern const Table table;
const Table table = {.name = GVI_NAME(GVI_ISA),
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

}  // namespace gvi::kernels::GVI_ISA
