# Rscript designs.R: writes R's own model matrices, as "formula;column;values" lines.
set.seed(1)
n <- 24
d <- data.frame(y = round(rnorm(n), 2), x = round(runif(n, 1, 9), 1), z = round(rnorm(n), 1),
                a = rep(c("p", "q", "r"), 8), b = rep(c("u", "v"), each = 3, length.out = n),
                k = rep(c(10, 2, 3, 2), each = 6), t = rep(c(TRUE, FALSE, FALSE, TRUE), 6),
                "my col" = round(rexp(n), 2), check.names = FALSE)
write.csv(d, "design-rows.csv", row.names = FALSE, quote = FALSE)
formulas <- c("x", "x + z - 1", "a", "0 + a + b", "a * b", "a:b", "x * a", "a:x", "x:z + a", "a/x",
              "(x + z + b)^2", "a * b * x - a:b:x", "0 + x:a + b", "b + x %in% b", "log(x) + sqrt(x) * b",
              "I(x^2) + I(x*z) + I(z/x) + I(-x+1)", "factor(k) * z", "C(factor(k)) + t",
              'relevel(factor(a), ref = "q") + z', "poly(x, 3)", "poly(z, 2):b + poly(x, 2, raw = TRUE)",
              "`my col` * t", "scale(x) + I(z > 0)", ". - k", "x + a:b + a", "0 + a:b:z + x")
lines <- unlist(lapply(paste("y ~", formulas), function(f) {
  m <- model.matrix(as.formula(f), d)
  paste(f, colnames(m), apply(m, 2, function(v) paste(signif(v, 10), collapse = " ")), sep = ";")
}))
writeLines(lines, "designs.txt")
