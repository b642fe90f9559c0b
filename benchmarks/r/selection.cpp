// Normal outcome, logit response, 20 Gauss-Hermite nodes on the missing rows only.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_MATRIX(X);
  DATA_MATRIX(Z);
  DATA_VECTOR(nodes);
  DATA_VECTOR(weights);
  DATA_VECTOR(y);
  // `observed` and `missing` are 1 for a real row, and 0 for padding that lets a tape be reused.
  DATA_VECTOR(observed);
  DATA_MATRIX(X_missing);
  DATA_MATRIX(Z_missing);
  DATA_VECTOR(missing);
  DATA_INTEGER(reuse_tape);
  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(gamma);
  PARAMETER(log_sigma);
  PARAMETER(delta);
  if (reuse_tape) {
    DATA_UPDATE(y);
    DATA_UPDATE(observed);
    DATA_UPDATE(X_missing);
    DATA_UPDATE(Z_missing);
    DATA_UPDATE(missing);
  }
  Type sigma = exp(log_sigma);

  vector<Type> residual = y - X * beta;
  vector<Type> odds_missing = exp(-(Z * gamma + delta * y));
  Type nll = (observed * residual * residual).sum() / (2 * sigma * sigma) +
             observed.sum() * (log_sigma + 0.5 * log(2 * M_PI)) +
             (observed * log(Type(1) + odds_missing)).sum();

  // w / (1 + odds * shift) = (w / shift) / (1 / shift + odds). Rows share the shifts, so a row
  // costs one exp, and a node one sum and one division.
  vector<Type> inverse_shift = exp(-delta * sigma * nodes);
  vector<Type> numerator = weights * inverse_shift;
  vector<Type> slopes = delta * beta;
  vector<Type> odds_observed = exp(Z_missing * gamma + X_missing * slopes);
  for (int row = 0; row < odds_observed.size(); row++)
    nll -= missing(row) * log((numerator / (inverse_shift + odds_observed(row))).sum());
  return nll;
}
