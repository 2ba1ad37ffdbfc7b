"""Every built-in loss: its value, its derivatives in the margin, and what the estimators must know of it.

Each function takes a margin, a target and the loss's one parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..common.deterministic_math import clamp, exp, log, magnitude, sigmoid
from ..language.intrinsics import inline

RowFunction = Callable[[float, float, float], float]


@dataclass(frozen=True)
class Loss:
    name: str
    value: RowFunction
    gradient: RowFunction
    hessian: RowFunction
    metric: str  # the name under which the mean value is reported
    link: str = "identity"  # or "log", "logit", "half_logit" or "softmax"
    parameter: str | None = None  # the estimator's parameter that the functions receive
    targets: str = "any"  # or "non-negative" or "positive"
    refit: str | None = None  # leaves are refitted to a "median", a "quantile" or a "huber" estimate
    max_delta_step: float = 0.0  # the default cap on a leaf


@inline
def one(margin: float, target: float, parameter: float) -> float:
    return 1.0


@inline
def squared_value(margin: float, target: float, parameter: float) -> float:
    return (margin - target) * (margin - target)


@inline
def residual(margin: float, target: float, parameter: float) -> float:
    return margin - target


SQUARED_ERROR = Loss("squared_error", squared_value, residual, one, "rmse")


@inline
def logistic_value(margin: float, target: float, parameter: float) -> float:
    return (margin if margin > 0.0 else 0.0) - margin * target + log(1.0 + exp(-magnitude(margin)))


@inline
def logistic_gradient(margin: float, target: float, parameter: float) -> float:
    return sigmoid(margin) - target


@inline
def logistic_hessian(margin: float, target: float, parameter: float) -> float:
    return sigmoid(margin) * (1.0 - sigmoid(margin))


BINARY_LOG_LOSS = Loss("log_loss", logistic_value, logistic_gradient, logistic_hessian, "log_loss", "logit")


# Under the softmax link the margin is a class's log probability, and the target is 1 for the true class.
@inline
def softmax_value(margin: float, target: float, parameter: float) -> float:
    return -margin * target


@inline
def softmax_gradient(margin: float, target: float, parameter: float) -> float:
    return exp(margin) - target


@inline
def softmax_hessian(margin: float, target: float, n_classes: float) -> float:
    # Friedman's factor: the classes' trees all step at once, in a space of one dimension fewer.
    return exp(margin) * (1.0 - exp(margin)) * (n_classes / (n_classes - 1.0))


SOFTMAX_LOG_LOSS = Loss("softmax", softmax_value, softmax_gradient, softmax_hessian, "log_loss", "softmax")


@inline
def exponential_value(margin: float, target: float, parameter: float) -> float:
    return exp((1.0 - 2.0 * target) * margin)


@inline
def exponential_gradient(margin: float, target: float, parameter: float) -> float:
    return (1.0 - 2.0 * target) * exponential_value(margin, target, parameter)


EXPONENTIAL = Loss(
    "exponential", exponential_value, exponential_gradient, exponential_value, "exponential", "half_logit"
)


@inline
def absolute_value(margin: float, target: float, parameter: float) -> float:
    return magnitude(margin - target)


@inline
def absolute_gradient(margin: float, target: float, parameter: float) -> float:
    return (1.0 if margin > target else 0.0) - (1.0 if margin < target else 0.0)


ABSOLUTE_ERROR = Loss("absolute_error", absolute_value, absolute_gradient, one, "mae", refit="median")


@inline
def quantile_gradient(margin: float, target: float, alpha: float) -> float:
    return (1.0 - alpha if margin > target else 0.0) - (alpha if margin < target else 0.0)


@inline
def quantile_value(margin: float, target: float, alpha: float) -> float:
    return (margin - target) * quantile_gradient(margin, target, alpha)


QUANTILE = Loss(
    "quantile",
    quantile_value,
    quantile_gradient,
    one,
    "quantile",
    parameter="quantile_alpha",
    refit="quantile",
)


@inline
def huber_gradient(margin: float, target: float, delta: float) -> float:
    return clamp(margin - target, -delta, delta)


@inline
def huber_value(margin: float, target: float, delta: float) -> float:
    slope = huber_gradient(margin, target, delta)
    return slope * (margin - target - 0.5 * slope)


HUBER = Loss("huber", huber_value, huber_gradient, one, "huber", parameter="huber_delta", refit="huber")


@inline
def poisson_value(margin: float, target: float, parameter: float) -> float:
    return 2.0 * (target * (log(target) - margin) - target + exp(margin))


@inline
def poisson_gradient(margin: float, target: float, parameter: float) -> float:
    return exp(margin) - target


@inline
def poisson_hessian(margin: float, target: float, parameter: float) -> float:
    return exp(margin)


POISSON = Loss(
    "poisson",
    poisson_value,
    poisson_gradient,
    poisson_hessian,
    "poisson_deviance",
    "log",
    targets="non-negative",
    max_delta_step=2.0,
)


@inline
def gamma_hessian(margin: float, target: float, parameter: float) -> float:
    return target * exp(-margin)


@inline
def gamma_value(margin: float, target: float, parameter: float) -> float:
    return 2.0 * (margin - log(target) + gamma_hessian(margin, target, parameter) - 1.0)


@inline
def gamma_gradient(margin: float, target: float, parameter: float) -> float:
    return 1.0 - gamma_hessian(margin, target, parameter)


GAMMA = Loss(
    "gamma",
    gamma_value,
    gamma_gradient,
    gamma_hessian,
    "gamma_deviance",
    "log",
    targets="positive",
    max_delta_step=2.0,
)


@inline
def tweedie_value(margin: float, target: float, power: float) -> float:
    saturated = target * exp((1.0 - power) * log(target)) / ((1.0 - power) * (2.0 - power))
    fitted = exp((2.0 - power) * margin) / (2.0 - power) - target * exp((1.0 - power) * margin) / (
        1.0 - power
    )
    return 2.0 * (saturated + fitted)


@inline
def tweedie_gradient(margin: float, target: float, power: float) -> float:
    return exp((2.0 - power) * margin) - target * exp((1.0 - power) * margin)


@inline
def tweedie_hessian(margin: float, target: float, power: float) -> float:
    return (2.0 - power) * exp((2.0 - power) * margin) - (1.0 - power) * target * exp((1.0 - power) * margin)


TWEEDIE = Loss(
    "tweedie",
    tweedie_value,
    tweedie_gradient,
    tweedie_hessian,
    "tweedie_deviance",
    "log",
    parameter="tweedie_variance_power",
    targets="non-negative",
    max_delta_step=2.0,
)


@inline
def given_gradient(gradient: float, hessian: float, parameter: float) -> float:
    return gradient


@inline
def given_hessian(gradient: float, hessian: float, parameter: float) -> float:
    return hessian


# Derivatives that were computed beforehand, by LambdaRank or a user's function, stand in for the margin
# and the target.
PRECOMPUTED_GRADIENTS = Loss("given", one, given_gradient, given_hessian, "")

CLASSIFICATION = {loss.name: loss for loss in (BINARY_LOG_LOSS, EXPONENTIAL)}
REGRESSION = {
    loss.name: loss for loss in (SQUARED_ERROR, ABSOLUTE_ERROR, HUBER, QUANTILE, POISSON, GAMMA, TWEEDIE)
}
