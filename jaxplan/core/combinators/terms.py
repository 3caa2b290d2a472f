"""Typed expressions, whose weighted values are added to a model's preferences for its actions.

A *factor* is either a feature, which has a value for each action, or a gate, which has one value
per trial. A product has exactly one feature, since a gate alone would not change any choice.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import ClassVar

from jaxplan.core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Factor:
    """The base class of features and gates. A subclass is a frozen dataclass.

    Attributes:
        is_gate: Whether the factor has one value per trial, instead of one per action.
    """

    is_gate: ClassVar[bool] = False

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return " ".join((type(self).__doc__ or "").split("\n\n")[0].split()).rstrip(".").lower()

    def get_name(self) -> str:
        """Returns an identifier for the factor, which need not be unique."""
        return type(self).__name__.lower()

    def format_definition(self) -> str:
        """Returns the factor's equation or diagram, or an empty string if words suffice."""
        return ""

    def __mul__(self, gate: Factor) -> Product:
        return Product(self) * gate


@dataclasses.dataclass(frozen=True)
class Product:
    """A `feature` multiplied by any number of `gates`, as in `feature * gate`."""

    feature: Factor
    gates: tuple[Factor, ...] = ()

    def __post_init__(self) -> None:
        is_feature = isinstance(self.feature, Factor) and not self.feature.is_gate
        if not is_feature or not all(getattr(gate, "is_gate", False) for gate in self.gates):
            raise InputError(
                "A product needs one feature of the actions, followed by any number of gates, not "
                f"{self.factors}."
            )

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The feature, followed by the gates."""
        return self.feature, *self.gates

    def describe(self) -> str:
        """Returns a noun phrase for the product's value."""
        return ", times ".join(factor.describe() for factor in self.factors)

    def __mul__(self, gate: Factor) -> Product:
        return Product(self.feature, (*self.gates, gate))


@dataclasses.dataclass(frozen=True)
class Term:
    """An expression with a weight that is to be fitted.

    Attributes:
        expression: A feature, or the product of a feature and gates.
        individual: Whether a hierarchical fit gives each participant a weight. Otherwise all
            participants share one.
        weight: The weight at which a fit starts.
        scale: The standard deviation of the prior of the weight, which is centred on `weight`.
    """

    expression: Factor | Product
    individual: bool = False
    weight: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (self.product and math.isfinite(self.weight) and 0 < self.scale < math.inf):
            raise InputError(
                f"A Term needs a finite weight and a positive scale, not {self.weight} and "
                f"{self.scale}."
            )

    @property
    def product(self) -> Product:
        """The expression as a product, which may have no gates."""
        return self.expression if isinstance(self.expression, Product) else Product(self.expression)


def check_terms(terms: Mapping[str, Term], param_names: Collection[str], factor_type: type) -> None:
    """Raises `InputError` unless `terms` has new parameter names, and factors of `factor_type`."""
    if not isinstance(terms, Mapping):
        raise InputError(f"terms must be a dict from names to Terms, not {type(terms).__name__}.")
    for name, term in terms.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(term, Term)):
            raise InputError(f"terms must map identifiers to Terms, not {name!r} to {term!r}.")
        if name in param_names:
            raise InputError(f"The model already has a parameter '{name}'. Rename that term.")
        for factor in term.product.factors:
            if not isinstance(factor, factor_type):
                raise InputError(f"The term '{name}' has {factor}, which is for another task.")
