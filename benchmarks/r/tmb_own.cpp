// Two models that are not built into jaxsel. They share a file because TMB is slow to compile.
#include <TMB.hpp>

// Counts with mean exp(count) that are zero anyway with log-odds `inflation`.
template <class Type>
Type zero_inflated(vector<Type> count, vector<Type> inflation, Type log_size, vector<Type> y,
                   vector<Type> is_zero) {
  Type size = exp(log_size), shared = size * log_size - lgamma(size), loglik = 0;
  for (int row = 0; row < y.size(); row++) {
    Type log_mass = lgamma(y(row) + size) - lgamma(y(row) + 1) + shared + y(row) * count(row) -
                    (y(row) + size) * log(size + exp(count(row)));
    Type odds = exp(inflation(row));
    loglik += log((is_zero(row) * odds + exp(log_mass)) / (1 + odds));
  }
  return loglik;
}

// The bivariate normal probability is Drezner and Wesolowsky's integral over asin(rho). The signs
// are 1 for an event and -1 otherwise. All rows share the sines.
template <class Type>
Type bivariate_probit(vector<Type> first, vector<Type> second, Type atanh_rho,
                      vector<Type> first_sign, vector<Type> second_sign, vector<Type> nodes,
                      vector<Type> weights) {
  Type angle = asin(tanh(atanh_rho)), loglik = 0;
  vector<Type> sines = sin(angle * nodes);
  vector<Type> secants = Type(1) / (Type(1) - sines * sines);
  vector<Type> slopes = sines * secants, scaled = weights * angle / Type(2 * M_PI);
  for (int row = 0; row < first.size(); row++) {
    Type a = first(row), b = second(row), product = a * b, half_square = (a * a + b * b) / 2;
    Type added = (scaled * exp(slopes * product - secants * half_square)).sum();
    Type independent = pnorm(first_sign(row) * a) * pnorm(second_sign(row) * b);
    loglik += log(independent + first_sign(row) * second_sign(row) * added);
  }
  return loglik;
}

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_STRING(model);
  DATA_MATRIX(X);
  DATA_VECTOR(u);
  DATA_VECTOR(v);
  DATA_VECTOR(nodes);
  DATA_VECTOR(weights);
  DATA_INTEGER(reuse_tape);
  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(gamma);
  PARAMETER(extra);
  if (reuse_tape) {
    DATA_UPDATE(u);
    DATA_UPDATE(v);
  }
  vector<Type> first = X * beta, second = X * gamma;
  if (model == "zero_inflated") return -zero_inflated(first, second, extra, u, v);
  return -bivariate_probit(first, second, extra, u, v, nodes, weights);
}
