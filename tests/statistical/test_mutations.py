"""Mutation tests: a fault in a copy of one kernel must fail a statistical test. Each case compiles from scratch."""

import os
import shutil
import subprocess
import sys

import pytest

from support.repository import ROOT

# The module in `kernels`, its original text, the mutated text, and the `-k` expression of the tests that must fail.
MUTATIONS = {
    "truncation correction omitted": (
        "weights/stick_breaking",
        "if not accept_proposal(rng, log_ratio):",
        "if False:",
        "neals_points and truncated-True",
    ),
    "discount omitted from stick positions": (
        "weights/stick_breaking",
        "strength + position * discount + row_count",
        "strength + row_count",
        "pitman_yor",
    ),
    "stick counts": (
        "weights/stick_breaking",
        "a + count, b + row_count",
        "a + count, b + row_count + count",
        "known_variance",
    ),
    "concentration likelihood": (
        "weights/stick_breaking",
        "product *= b / (b + row_count)",
        "product *= 1 / (b + row_count)",
        "known_variance",
    ),
    "merge partner probability": (
        "partition/split_merge",
        "partner_probability * (first_count",
        "(first_count",
        "neals_points and dp-True",
    ),
    "split proposal density": (
        "partition/split_merge",
        "rng, log_ratio - log_proposal)",
        "rng, log_ratio)",
        "independent_precision",
    ),
    "label swap prior": (
        "partition/label_swap",
        "log_ratio += sign * compute_labels_log_prior",
        "log_ratio += 0 * compute_labels_log_prior",
        "different_priors",
    ),
    "rows of inactive components": (
        "weights/ungrouped",
        "if clusters.weights[labels[i]] > threshold:",
        "if True:",
        "neals_points and dp-False",
    ),
    "surrogate correction": (
        "components/surrogate_transition",
        "log_ratio -= _run_surrogate_chain(",
        "_run_surrogate_chain(",
        "surrogate_transition_is_invariant and pitman_yor-other",
    ),
    "surrogate Jacobian": (
        "components/surrogate_transition",
        "log(selection_ratio * old_partner[COMPONENT_WEIGHT] / new_partner[COMPONENT_WEIGHT])",
        "log(selection_ratio)",
        "surrogate_transition_is_invariant and pitman_yor-same",
    ),
    "variance degrees of freedom": (
        "components/normal_updates",
        "return count + 1, sum_squares + mean_deviation",
        "return count, sum_squares + mean_deviation",
        "shared_tied_variance",
    ),
    "floor normalizer": ("mcmc/hyperparameters", " - count * log_normalizer", "", "dp_mixture_rounded_log"),
    "joint regression update": (
        "components/normal_updates",
        "information -= sums[slot, 3 + j]",
        "information -= 0 * sums[slot, 3 + j]",
        "residual_both",
    ),
    "Bartlett degrees of freedom": (
        "components/multivariate_normal",
        "count - d + 1 + j) / 2, bound",
        "count - j) / 2, bound",
        "wishart",
    ),
    "Poisson evidence": ("components/poisson", "- lgamma(shape)\n", "\n", "different_rates"),
    "Student-t precisions": (
        "components/student_t",
        "(parameters[COMPONENT_NU] + 1) / 2)",
        "parameters[COMPONENT_NU] / 2)",
        "fixed_student_t",
    ),
    "table counts": ("weights/hdp/table_counts", "< concentration\n", "< 2 * concentration\n", "hdp_long"),
    "global weight split": (
        "weights/hdp/state",
        "log_ratio += lgamma(a) + lgamma(b) - lgamma(a + b)",
        "log_ratio += 1.0",
        "test_hdp and True",
    ),
    "source indicators": (
        "weights/hdp/updates",
        "threshold < (1 - pi) * block.local_weights",
        "threshold < pi * block.local_weights",
        "convex_shared",
    ),
    "autoregressive lag count": (
        "weights/group_specific",
        "block.group_index[i] + 1 - row_sticks[i]",
        "block.group_index[i] + 2 - row_sticks[i]",
        "ar_fresh",
    ),
    "empty class probability": (
        "weights/nested/group_moves",
        "log_ratio -= log_class_probability",
        "log_ratio -= 0 * log_class_probability",
        "test_nested_dp and True-True",
    ),
    "marginal fraction prior": (
        "weights/nested/marginal_fractions",
        "log_prior = a * step_size * noise + ",
        "log_prior = ",
        "nested_shared",
    ),
    "non-centred variance prior": (
        "components/variances",
        "-(prior[VARIANCE_PRIOR_SHAPE] + 1) * log(variance)",
        "-prior[VARIANCE_PRIOR_SHAPE] * log(variance)",
        "fda_gp",
    ),
    "heavy-tail multiplier proposal": (
        "subjects/class_coefficients",
        "shape_increment * log(parameters[basis_size + h]) + rate_increment / parameters[basis_size + h]",
        "0.0",
        "fda_heavy_tail",
    ),
    "reassignment weight ratio": ("subjects/collapsed_reassignment", " + log(weight_ratio)", "", "reassignment_alone"),
    "residual precisions": (
        "subjects/residual_mixture",
        "1 / table[labels[row], COMPONENT_VARIANCE]",
        "2 / table[labels[row], COMPONENT_VARIANCE]",
        "anova_dp",
    ),
    "expert evidence": (
        "components/linear_experts",
        "** 2 / 2 - log(system[j, j])",
        "** 2 / 2",
        "density_regressions and constant",
    ),
    "expert trend precision": (
        "components/linear_experts",
        "precision += moments[j, j] / block",
        "precision += 2 * moments[j, j] / block",
        "density_regressions and softmax",
    ),
    "centred coefficient Jacobian": (
        "linear/coefficient_priors",
        " / 2 - log(ratio[m])",
        " / 2",
        "density_regressions and copula",
    ),
    "leapfrog half step": (
        "mcmc/hmc",
        "step_size / 2 if is_endpoint else step_size",
        "step_size / (2 if iteration == 0 else 1)",
        "short_hmc",
    ),
    "pCN innovation scale": (
        "weights/gated/binary",
        "sqrt(1 - correlation**2)",
        "sqrt(1 - correlation**1.5)",
        "gate_update_alone and probit_gp-inf",
    ),
    "pCN rejection": (
        "weights/gated/binary",
        "write_vector(coefficients, 0, previous)",
        "pass",
        "gate_update_alone and copula-inf",
    ),
    "ridge direction": (
        "mcmc/split_hmc",
        "step -= direction[h] *",
        "step -= 0.5 * direction[h] *",
        "density_regressions and logistic",
    ),
    "stick permutation ratio": (
        "weights/gated/stick_permutation",
        "if accept_proposal(rng, proposed - current):",
        "if accept_proposal(rng, (proposed - current) / 2):",
        "density_regressions and kernel_one",
    ),
    "subtree likelihoods after permutation": (
        "weights/gated/stick_permutation",
        "compute_subtree_likelihoods(gate_tree, 0, min(low + 1, gate_count - 1))",
        "pass",
        "stick_permutation",
    ),
    "likelihood of frozen rows": (
        "weights/gated/updates",
        "total += compute_gate_log_likelihood(",
        "total -= compute_gate_log_likelihood(",
        "density_regressions and probit_linear",
    ),
    "subtree likelihoods of frozen rows": (
        "weights/gated/tree",
        "gate_tree.subtree_likelihoods[expert, row] = 0.0",
        "pass",
        "density_regressions and constant",
    ),
    "leaf swap Jacobian": (
        "weights/gated/leaf_swap",
        "log(workspace.factor[j, j]) + ",
        "-log(workspace.factor[j, j]) + ",
        "leaf_swaps",
    ),
    "score shift prior": (
        "weights/gated/binary",
        "return log_prior_ratio + compute_log_hyperprior",
        "return compute_log_hyperprior",
        "density_regressions and copula",
    ),
    "features after rejection": (
        "weights/gated/binary",
        "_normalize_features(gates, gate_tree.buffers[GATE_SCORE])",
        "pass",
        "rejected_proposals and copula",
    ),
    "kernel hazard proposal": (
        "weights/gated/gaussian_kernel",
        "(proposal_scale * sample_normal(rng)) ** 2) / (2 * concentration)",
        "0) / (2 * concentration)",
        "density_regressions and constant",
    ),
    "Laplace Jacobian": (
        "mcmc/split_hmc",
        "log_volume -= log(factor[j, j])",
        "pass",
        "density_regressions and logistic",
    ),
    "split HMC kinetic energy": (
        "mcmc/split_hmc",
        "kinetic_decrease -= momentum[j] ** 2 / 2",
        "kinetic_decrease -= momentum[j] ** 2 / 2.1",
        "density_regressions and logistic",
    ),
    "softmax labels": (
        "weights/gated/softmax",
        "* gate_tree.subtree_likelihoods[k, start + i] +",
        "* gate_tree.subtree_likelihoods[k, start] +",
        "density_regressions and softmax",
    ),
    "atoms in a label swap": (
        "partition/label_swap",
        "else pair[1 - side], proposal_slot",
        "else slot, proposal_slot",
        "uneven_gamma",
    ),
    "surrogate prior ratio": (
        "generic/surrogate_prior",
        "+ scale / table[slot, COMPONENT_VARIANCE]",
        "",
        "exact_posterior and half_normal",
    ),
    "reverse Newton proposal": (
        "mcmc/newton_proposal",
        "log_ratio -= compute_proposal_log_density(evaluator.proposal, table[proposal_slot])",
        "log_ratio -= compute_proposal_log_density(evaluator.proposal, table[slot])",
        "exact_posterior and gamma",
    ),
    "Gaussian block determinant": (
        "generic/gaussian_block",
        " - log(system[j, j])",
        "",
        "exact_posterior and hdp_intercept",
    ),
    "tail proposal density": (
        "generic/tail_resampling",
        "total -= bytecode.registers",
        "total -= 0 * bytecode.registers",
        "exact_posterior and tied_with",
    ),
    "own token count": (
        "topics/token_sampler",
        "(word_counts[old_topic] - 1 + eta)",
        "(word_counts[old_topic] + eta)",
        "lda_learns",
    ),
    "word bucket sum": (
        "topics/token_sampler",
        "word_sum += concentrations[new_topic] * word_counts[new_topic] * inverses[new_topic]",
        "pass",
        "topic_sweep and lda",
    ),
    "topic bucket offset": (
        "topics/token_sampler",
        "        threshold -= bucket_sum\n",
        "        threshold -= 2 * bucket_sum\n",
        "topic_sweep and bands",
    ),
    "fold-in smoothing bucket": (
        "topics/fold_in",
        "concentrations, threshold - document_sum)",
        "concentrations, threshold)",
        "new_documents",
    ),
    "vocabulary concentration": ("topics/sweep", "* (len(tokens.starts) - 1)", "* len(tokens.starts)", "lda_learns"),
    "topic table counts": (
        "topics/sweep",
        "topic, tokens.concentrations[topic], rng)",
        "topic, hyperparameters.alpha[0], rng)",
        "hdp_lda",
    ),
}
TEST_FILES = [
    f"tests/statistical/test_{name}.py"
    for name in (
        *("exact_mixtures", "exact_groups", "geweke", "surrogate_transition"),
        *("move_invariance", "generic_updates", "exact_topics"),
    )
]


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutation_matches_its_module_once(name):
    module, original, *_ = MUTATIONS[name]
    assert (ROOT / "kernels" / f"{module}.py").read_text().count(original) == 1


@pytest.mark.calibration
@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutated_kernel_fails_a_statistical_test(name, tmp_path):
    module, original, mutated, selection = MUTATIONS[name]
    shutil.copytree(ROOT, tmp_path / "stickbreak", ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    file = tmp_path / "stickbreak" / "kernels" / f"{module}.py"
    file.write_text(file.read_text().replace(original, mutated))
    options = ["-k", f"({selection}) and not caught", "-m", "", "-x", "--tb=line"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *TEST_FILES, *options],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "1 failed" in process.stdout, process.stdout
    assert "AssertionError" in process.stdout, process.stdout
