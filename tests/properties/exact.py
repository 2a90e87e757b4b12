"""The library's distributions by their textbook formulas, in mpmath.

Attributes and methods have the names of those that they check. Vectors and matrices are NumPy
arrays of mpmath's numbers. `tails` gives P(X ≤ x) and P(X > x), and `scalars` the law of some
entries of a draw, by their index.
"""

import numpy as np
from evidential_math.verification.numerics import exact_tails
from mpmath import mp

log, sqrt, lgamma, digamma = (
    np.frompyfunc(f, 1, 1) for f in (mp.log, mp.sqrt, mp.loggamma, mp.digamma)
)


def solve(tril, x):
    """L⁻¹x, by substitution: mpmath refuses a matrix as ill-conditioned as a saturated head's."""
    x = x.copy()
    for i in range(len(x)):
        x[i] = (x[i] - sum(tril[i, j] * x[j] for j in range(i))) / tril[i, i]
    return x


def cholesky(matrix):
    tril = 0 * matrix
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - tril[i, :j] @ tril[j, :j]
        tril[i, j] = mp.sqrt(rest) if i == j else rest / tril[j, j]
    return tril


def log_determinant(tril):
    return 2 * log(tril.diagonal()).sum()


def over(numerator, excess):
    """A moment, which diverges unless the excess is positive. So does a matrix's diagonal."""
    if excess > 0:
        return numerator / excess
    return np.where(np.eye(len(numerator)), mp.inf, mp.nan) if np.ndim(numerator) == 2 else mp.inf


class Law:
    @property
    def stddev(self):
        return sqrt(self.variance)

    def perplexity(self):
        entropy = self.entropy()
        return mp.exp(entropy) if abs(entropy) < 1e4 else mp.inf if entropy > 0 else mp.zero

    def scalars(self):
        return {(): self}


class Family(Law):
    def total_entropy(self):
        return self.predictive().entropy()

    def mutual_information(self):
        return self.total_entropy() - self.aleatoric_entropy()


class Categorical(Law):
    mean = variance = mp.nan  # as in torch

    def __init__(self, weights):
        self.probs = weights / weights.sum()
        self.logits, self.mode = log(self.probs), self.probs.argmax()

    def entropy(self):
        return -self.probs @ self.logits

    def log_prob(self, y):
        return self.logits[int(y)]

    def kl(self, other):
        return self.probs @ (self.logits - other.logits)

    def tails(self, x):
        below = np.arange(len(self.probs)) <= x
        return mp.fsum(self.probs[below]), mp.fsum(self.probs[~below])


class Bernoulli(Law):
    def __init__(self, one, zero):
        self._pair = pair = Categorical(np.array([zero, one]))
        self.entropy, self.log_prob, self.tails = pair.entropy, pair.log_prob, pair.tails
        self.probs = self.mean = pair.probs[1]
        self.logits, self.variance = mp.log(one / zero), pair.probs.prod()
        self.mode = mp.nan if one == zero else pair.mode

    def kl(self, other):
        return sum(
            mp.exp(self.log_prob(y)) * (self.log_prob(y) - other.log_prob(y)) for y in (0, 1)
        )


class Dirichlet(Family):
    def __init__(self, a):
        self.concentration, self._total = a, a.sum()
        self.mean = a / self._total
        self.variance = self.mean * (1 - self.mean) / (self._total + 1)

    @property
    def mode(self):
        a = self.concentration
        if (a == 1).all():
            return a * mp.nan
        excess = np.where(a > 1, a - 1, mp.zero)
        return excess / excess.sum() if excess.any() else np.eye(len(a))[a.argmax()]

    def _log_beta(self):
        return lgamma(self.concentration).sum() - mp.loggamma(self._total)

    def _mean_logs(self):
        return digamma(self.concentration) - mp.digamma(self._total)

    def entropy(self):
        return self._log_beta() - (self.concentration - 1) @ self._mean_logs()

    def log_prob(self, theta):
        return (self.concentration - 1) @ log(theta) - self._log_beta()

    def kl(self, other):
        difference = self.concentration - other.concentration
        return other._log_beta() - self._log_beta() + difference @ self._mean_logs()

    def expected_log_likelihood(self, y):
        return self._mean_logs()[int(y)]

    def aleatoric_entropy(self):
        return mp.digamma(self._total + 1) - self.mean @ digamma(self.concentration + 1)

    def expected_pairwise_kl(self):
        return -self.aleatoric_entropy() - self.mean @ self._mean_logs()

    def pseudo_counts(self):
        return self._total

    def variance_parts(self):
        return self._total * self.variance.sum(), self.variance.sum()

    def predictive(self):
        return Categorical(self.concentration)

    def posterior(self, y):
        return Dirichlet(self.concentration + np.eye(len(self.mean))[int(y)])

    def marginals(self):
        return {"probs": [Beta(a, self._total - a) for a in self.concentration]}

    def scalars(self):
        return {(0,): self.marginals()["probs"][0]}


class Beta(Dirichlet):
    def __init__(self, one, zero):
        super().__init__(np.array([zero, one]))
        self.concentration1, self.concentration0 = one, zero
        self._pair = pair = Dirichlet(self.concentration)
        self.mean, self.variance = pair.mean[1], pair.variance[1]
        for name in "aleatoric_entropy", "expected_pairwise_kl", "variance_parts":
            setattr(self, name, getattr(pair, name))

    scalars = Law.scalars

    @property
    def mode(self):
        return Dirichlet(self.concentration[::-1]).mode[0]

    def log_prob(self, theta):
        return self._pair.log_prob(np.array([1 - theta, theta]))

    def tails(self, x):
        return exact_tails.beta(self.concentration1, self.concentration0, x, 1 - x)

    def predictive(self):
        return Bernoulli(self.concentration1, self.concentration0)

    def posterior(self, y):
        return Beta(self.concentration1 + y, self.concentration0 + (1 - y))


class Gamma(Law):
    def __init__(self, a, b):
        self.concentration, self.rate = a, b
        self.mean, self.variance, self.mode = a / b, a / b**2, max(a - 1, 0) / b

    def _mean_log(self):
        return mp.digamma(self.concentration) - mp.log(self.rate)

    def _log_density(self, mean_log, mean):
        a, b = self.concentration, self.rate
        return a * mp.log(b) - mp.loggamma(a) + (a - 1) * mean_log - b * mean

    def entropy(self):
        return -self._log_density(self._mean_log(), self.mean)

    def log_prob(self, theta):
        return self._log_density(mp.log(theta), theta)

    def kl(self, other):
        return -self.entropy() - other._log_density(self._mean_log(), self.mean)

    def tails(self, x):
        return exact_tails.gamma(self.concentration, self.rate * x)

    def expected_log_likelihood(self, y):
        return y * self._mean_log() - self.mean - mp.loggamma(y + 1)

    def expected_pairwise_kl(self):
        return 1 / self.rate

    def pseudo_counts(self):
        return self.rate

    def variance_parts(self):
        return self.mean, self.variance

    def predictive(self):
        return NegativeBinomial(self.concentration, self.rate)

    def posterior(self, y):
        return Gamma(self.concentration + y, self.rate + 1)


class NegativeBinomial(Law):
    def __init__(self, a, b):
        self.total_count, self._rate, self.probs, self.logits = a, b, 1 / (1 + b), -mp.log(b)
        self.mean, self.variance, self.peak = a / b, a * (1 + b) / b**2, max(a - 1, 0) / b

    def log_prob(self, y):
        a, b = self.total_count, self._rate
        choices = mp.loggamma(a + y) - mp.loggamma(a) - mp.loggamma(y + 1)
        return choices + a * mp.log(b) - (a + y) * mp.log1p(b)

    def tails(self, x):
        return exact_tails.negative_binomial(self.total_count, self._rate, x)


class Poisson(Law):
    def __init__(self, rate):
        self.rate = self.mean = self.variance = self.peak = rate

    def log_prob(self, y):
        return y * mp.log(self.rate) - self.rate - mp.loggamma(y + 1)

    def kl(self, other):
        return self.rate * mp.log(self.rate / other.rate) - self.rate + other.rate

    def tails(self, x):
        if x < 0 or x == mp.inf:
            return (0, 1) if x < 0 else (1, 0)
        return exact_tails.gamma(mp.floor(x) + 1, self.rate)[::-1]


class InverseGamma(Law):
    def __init__(self, a, b):
        self.concentration, self.rate, self._reciprocal = a, b, Gamma(a, b)
        self.mean = over(b, a - 1)
        self.variance = over(self.mean**2, a - 2)

    def entropy(self):
        return self._reciprocal.entropy() - 2 * self._reciprocal._mean_log()

    def log_prob(self, x):
        return self._reciprocal.log_prob(1 / x) - 2 * mp.log(x)

    def tails(self, x):
        return self._reciprocal.tails(1 / x if x > 0 else mp.inf)[::-1]


class MultivariateStudentT(Law):
    def __init__(self, df, loc, scale_tril):
        self.df, self.loc, self.mode, self.scale_tril = df, loc, loc, scale_tril
        defined = 1 if df > 1 else mp.nan
        self.mean = loc * defined
        self.covariance_matrix = over(scale_tril @ scale_tril.T * df, df - 2) * defined
        self.variance, self._power = self.covariance_matrix.diagonal(), (df + len(loc)) / 2

    def _log_norm(self):
        volume = len(self.loc) * mp.log(self.df * mp.pi) + log_determinant(self.scale_tril)
        return volume / 2 + mp.loggamma(self.df / 2) - mp.loggamma(self._power)

    def entropy(self):
        return self._log_norm() + self._power * (mp.digamma(self._power) - mp.digamma(self.df / 2))

    def log_prob(self, y):
        z = solve(self.scale_tril, y - self.loc)
        return -self._log_norm() - self._power * mp.log1p(z @ z / self.df)

    def scalars(self):
        row = self.scale_tril[-1]
        return {(-1,): StudentT(self.df, self.loc[-1], mp.sqrt(row @ row))}


class StudentT(Law):
    def __init__(self, df, loc, scale):
        self.df, self.loc, self.mode, self.scale = df, loc, loc, scale
        self._vector = law = MultivariateStudentT(df, np.array([loc]), np.array([[scale]]))
        self.mean, self.variance, self.entropy = law.mean[0], law.variance[0], law.entropy

    def log_prob(self, y):
        return self._vector.log_prob(np.array([y]))

    def tails(self, x):
        return exact_tails.student(self.df / 2, (x - self.loc) / self.scale)


class MultivariateNormal(Law):
    def __init__(self, loc, scale_tril):
        self.loc = self.mean = self.mode = loc
        self.scale_tril, self.covariance_matrix = scale_tril, scale_tril @ scale_tril.T
        self.variance = self.covariance_matrix.diagonal()

    @property
    def precision_matrix(self):
        inverse = solve(self.scale_tril, np.eye(len(self.loc), dtype=object))
        return inverse.T @ inverse

    def entropy(self):
        return (len(self.loc) * mp.log(2 * mp.pi * mp.e) + log_determinant(self.scale_tril)) / 2

    def log_prob(self, y):
        z = solve(self.scale_tril, y - self.loc)
        return (len(z) - z @ z) / 2 - self.entropy()

    def kl(self, other):
        trace = (solve(other.scale_tril, self.scale_tril) ** 2).sum()
        return trace / 2 - other.log_prob(self.loc) - self.entropy()

    def scalars(self):
        return {(-1,): Normal(self.loc[-1], mp.sqrt(self.variance[-1]))}


class Normal(Law):
    def __init__(self, loc, scale):
        self.loc = self.mean = self.mode = loc
        self.scale, self.variance = scale, scale**2
        self._vector = MultivariateNormal(np.array([loc]), np.array([[scale]]))
        self.entropy = self._vector.entropy

    def log_prob(self, y):
        return self._vector.log_prob(np.array([y]))

    def kl(self, other):
        return self._vector.kl(other._vector)

    def tails(self, x):
        z = min(max((x - self.loc) / self.scale, -1e100), 1e100)  # mpmath's erfc overflows
        return mp.ncdf(z), mp.ncdf(-z)


class NormalInverseWishart(Family):
    def __init__(self, loc, kappa, df, scale_tril):
        self.loc, self.kappa, self.df, self.scale_tril = loc, kappa, df, scale_tril
        self.scale, self._size = scale_tril @ scale_tril.T, len(loc)
        self._excess = df - self._size - 1
        self._shapes = np.array([(df - j) / 2 for j in range(self._size)])

    @property
    def mean(self):
        defined = 1 if self.df > self._size else mp.nan
        return np.vstack([self.loc * defined, over(self.scale, self._excess)])

    @property
    def variance(self):
        e, diagonal = self._excess, self.scale.diagonal()
        variance = np.full((self._size + 1, self._size), mp.inf)
        variance[0] = over(diagonal / self.kappa, e)
        if e > 2:
            squares = (e + 2) * self.scale**2 + e * np.outer(diagonal, diagonal)
            variance[1:] = squares / ((e + 1) * e**2 * (e - 2))
        return variance

    def _mean_log_determinant(self):
        return log_determinant(self.scale_tril / mp.sqrt(2)) - digamma(self._shapes).sum()

    def _log_density(self, log_det, squares):
        """From ln|Σ| and κ(μ − m)ᵀΣ⁻¹(μ − m) + tr(ΨΣ⁻¹), or from their expectations."""
        size = self._size
        log_norm = lgamma(self._shapes).sum() + size * (size - 1) * mp.log(mp.pi) / 4
        log_norm += size * mp.log(2 * mp.pi / self.kappa) / 2
        log_norm -= self.df * log_determinant(self.scale_tril / mp.sqrt(2)) / 2
        return -log_norm - ((self.df + size + 2) * log_det + squares) / 2

    def _squares(self, mean, tril):
        z = solve(tril, mean - self.loc)
        return self.kappa * (z @ z) + (solve(tril, self.scale_tril) ** 2).sum()

    def _cross_entropy(self, other):
        squares = self.df * other._squares(self.loc, self.scale_tril)
        squares += self._size * other.kappa / self.kappa
        return -other._log_density(self._mean_log_determinant(), squares)

    def entropy(self):
        return self._cross_entropy(self)

    def log_prob(self, theta):
        tril = cholesky((theta[1:] + theta[1:].T) / 2)
        return self._log_density(log_determinant(tril), self._squares(theta[0], tril))

    def kl(self, other):
        return self._cross_entropy(other) - self.entropy()

    def expected_log_likelihood(self, y):
        z = solve(self.scale_tril, y - self.loc)
        squares = self.df * (z @ z) + self._size / self.kappa
        return (self._size - squares) / 2 - self.aleatoric_entropy()

    def aleatoric_entropy(self):
        return (self._size * mp.log(2 * mp.pi * mp.e) + self._mean_log_determinant()) / 2

    def expected_pairwise_kl(self):
        inverse = 1 / self.kappa
        return self._size * (over(self.df * (1 + inverse), self._excess) + inverse - 1) / 2

    def pseudo_counts(self):
        return self.kappa

    def variance_parts(self):
        return over(self.scale, self._excess), over(self.scale / self.kappa, self._excess)

    def predictive(self):
        df = self._excess + 2
        multiple = mp.sqrt((1 + 1 / self.kappa) / df)
        return MultivariateStudentT(df, self.loc, self.scale_tril * multiple)

    def posterior(self, y):
        kappa, r = self.kappa + 1, y - self.loc
        tril = cholesky(self.scale + np.outer(r, r) * (self.kappa / kappa))
        return NormalInverseWishart(self.loc + r / kappa, kappa, self.df + 1, tril)

    def marginals(self):
        pairs = zip(self.loc, self.scale.diagonal(), strict=True)
        laws = [NormalInverseGamma(m, self.kappa, self._shapes[-1], s / 2) for m, s in pairs]
        return {name: [law.marginals()[name] for law in laws] for name in ("mean", "variance")}

    def scalars(self):
        laws = self.marginals()
        return {(0, -1): laws["mean"][-1], (-1, -1): laws["variance"][-1]}


class NormalInverseGamma(Family):
    """The normal-inverse-Wishart at D = 1."""

    def __init__(self, gamma, nu, alpha, beta):
        self.gamma, self.nu, self.alpha, self.beta = gamma, nu, alpha, beta
        tril = np.array([[mp.sqrt(2 * beta)]])
        self._vector = law = NormalInverseWishart(np.array([gamma]), nu, 2 * alpha, tril)
        self.mean, self.variance = law.mean[:, 0], law.variance[:, 0]
        for name in "entropy", "aleatoric_entropy", "expected_pairwise_kl", "pseudo_counts":
            setattr(self, name, getattr(law, name))

    def log_prob(self, theta):
        return self._vector.log_prob(theta[:, None])

    def kl(self, other):
        return self._vector.kl(other._vector)

    def expected_log_likelihood(self, y):
        return self._vector.expected_log_likelihood(np.array([y]))

    def variance_parts(self):
        return [x[0, 0] for x in self._vector.variance_parts()]

    def _student(self, variance):
        return StudentT(2 * self.alpha, self.gamma, mp.sqrt(variance * self.beta / self.alpha))

    def predictive(self):
        return self._student(1 + 1 / self.nu)

    def posterior(self, y):
        law = self._vector.posterior(np.array([y]))
        return NormalInverseGamma(law.loc[0], law.kappa, law.df / 2, law.scale[0, 0] / 2)

    def marginals(self):
        return {"mean": self._student(1 / self.nu), "variance": InverseGamma(self.alpha, self.beta)}

    def scalars(self):
        return {(i,): law for i, law in enumerate(self.marginals().values())}
