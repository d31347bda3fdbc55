"""Estimates the size of a model's kernel without compiling it."""

from jars.physics.model.reader import Model

# Past this many operations in the dynamics, a kernel takes minutes to compile, and hardly beats MuJoCo.
_MOST_OPERATIONS = 240_000


def fits_a_kernel(model: Model) -> bool:
    """By a fit to public robots of 16 to 62 degrees of freedom.

    Most work goes by the entries of the mass matrix. Where limbs meet there is a dense solve too. Elsewhere
    its zeros still take some time to fold.
    """
    ancestors, moves = model.dofs.ancestors, model.bodies.dofs.sum(1) > 0
    is_dense = bool(model.links) or any(moves[pairs.bodies].all(1).any() for pairs in model.pairs)
    operations = 150 * (ancestors != 0).sum() + (0.8 if is_dense else 0.03) * len(ancestors) ** 3
    return bool(operations <= _MOST_OPERATIONS)
