// For arithmetic_test, in place of the C library's functions of floats, whose last bit differs between
// libraries. Those of doubles are close enough everywhere to round to the same float.
// <cmath> is left out, as libraries also differ in how they declare these.
extern "C" {

double exp(double x);
double log1p(double x);

float expf(float x) {
  const volatile double wide = x;  // or a compiler may turn the call back into expf()
  return static_cast<float>(exp(wide));
}

float log1pf(float x) {
  const volatile double wide = x;
  return static_cast<float>(log1p(wide));
}
}
