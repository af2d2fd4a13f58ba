"""Detection of the coordinates of a normal mixture's shift whose full conditional is jointly Gaussian."""

from dataclasses import dataclass, field

from stickbreak.compiler.conditionals.variables import GenericPrior
from stickbreak.compiler.ir.derivatives import differentiate
from stickbreak.compiler.ir.expressions import Node, index_dependents, merge_masks
from stickbreak.compiler.priors.linear.shared_coefficients import MAX_DESIGN_SIZE

MAX_GAUSSIAN_BLOCK_SIZE = 400

type SparseEntries = dict[tuple[int, Node], Node]


@dataclass(frozen=True)
class GaussianBlockSpec:
    """Coordinates, `inputs`, in which the design's coefficients are linear and the log prior is quadratic.

    Attributes
    ----------
    gradient, hessian
        The log prior's first derivative for each input, and its second derivatives keyed by (input index, input).
    jacobian
        The derivatives of the coefficients, keyed by (coefficient index in the design, input).
    scales
        Other coordinates that affect only this block, and so can be updated with `inputs` integrated out.
    """

    inputs: dict[Node, None] = field(default_factory=dict)
    gradient: list[Node] = field(default_factory=list)
    hessian: SparseEntries = field(default_factory=dict)
    jacobian: SparseEntries = field(default_factory=dict)
    scales: set[Node] = field(default_factory=set)

    @property
    def nodes(self) -> list[Node]:
        """All derivative nodes."""
        return [*self.gradient, *self.hessian.values(), *self.jacobian.values()]

    @property
    def coefficient_indices(self) -> list[int]:
        """The indices of the design's coefficients that depend on `inputs`."""
        return sorted({index for index, _ in self.jacobian})

    def describe_updates(self, prior: GenericPrior) -> dict[str, str]:
        """Return the description of the update of each input variable and scale variable, by name."""
        names, scales = (
            [
                name
                for name, coordinates in prior.shared.inputs.items()
                if coordinates.size and coordinates.flat[0] in nodes
            ]
            for nodes in (self.inputs, self.scales)
        )
        updates = dict.fromkeys(names, "conjugate: multivariate normal")
        return updates | dict.fromkeys(scales, f"general: slice, with {' and '.join(names)} integrated out")


def find_gaussian_block(prior: GenericPrior) -> GaussianBlockSpec:
    """Add shared variables greedily, the largest first, skipping any that would make the block non-Gaussian."""
    block, design = GaussianBlockSpec(), prior.design
    external_mask = merge_masks([*prior.table.flat, *prior.component.all_terms, *prior.log_weights])
    for inputs in (
        sorted(prior.shared.inputs.values(), key=lambda coordinates: -coordinates.size) if prior.normal_prior else ()
    ):
        mask, candidate_inputs = merge_masks(inputs.flat), [*block.inputs, *inputs.flat]
        if (
            mask & merge_masks(design.coefficients)
            and not mask & external_mask
            and len(candidate_inputs) <= MAX_GAUSSIAN_BLOCK_SIZE
        ):
            block = _build_gaussian_block(prior, candidate_inputs) or block
    block_mask, block_indices = merge_masks(block.nodes), set(block.coefficient_indices)
    excluded_mask = external_mask | merge_masks(
        [
            *block.inputs,
            *(coefficient for index, coefficient in enumerate(design.coefficients) if index not in block_indices),
        ]
    )
    block.scales.update(node for node in prior.shared.coordinates if node.dependency_mask & block_mask & ~excluded_mask)
    return block


def _build_gaussian_block(prior: GenericPrior, inputs: list[Node]) -> GaussianBlockSpec | None:
    terms, coefficients = prior.shared.all_terms, prior.design.coefficients
    dependent_terms, gradient = index_dependents(terms), []
    for node in inputs:
        if (
            derivative := differentiate(
                prior.graph.reduce_pairwise(terms[index] for index in dependent_terms[node.dependency_mask]), node
            )
        ) is None:
            return None
        gradient.append(derivative)
    hessian, jacobian = _compute_constant_jacobian(gradient, inputs), _compute_constant_jacobian(coefficients, inputs)
    if hessian is None or jacobian is None:
        return None
    block = GaussianBlockSpec(dict.fromkeys(inputs), gradient, hessian, jacobian)
    coefficient_count = len(block.coefficient_indices)
    return (
        block
        if coefficient_count <= 2 * MAX_GAUSSIAN_BLOCK_SIZE
        and coefficient_count * prior.design.offset.size <= MAX_DESIGN_SIZE
        else None
    )


def _compute_constant_jacobian(outputs: list[Node], inputs: list[Node]) -> SparseEntries | None:
    """Return the sparse Jacobian of `outputs`, or None unless they can be shown to be linear in `inputs`."""
    jacobian, mask, dependent_outputs = {}, merge_masks(inputs), index_dependents(outputs)
    for node in inputs:
        for index in dependent_outputs[node.dependency_mask]:
            if (derivative := differentiate(outputs[index], node)) is None or derivative.dependency_mask & mask:
                return None
            jacobian[index, node] = derivative
    return jacobian
