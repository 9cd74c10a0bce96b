"""The batched local minimiser: Gauss-Newton with Levenberg-Marquardt damping.

Each round evaluates all unfinished datasets in one call, each at its own trial point::

    trial = values + length * step,    (J W J' + D + damping / scale^2) step = -gradient

A row then does one of three things:

- If the deviance fell by enough (Armijo's condition), it moves there and solves for a new step.
- If not, and the rates missed their linear prediction, the valley is curved. The trial is bent
  back by the least change that restores those rates (Fletcher's second-order correction).
- Otherwise it backtracks along the step.

`values` is therefore always the lowest point so far, and always within the bounds. Where this
converges slowly, the second derivatives that Gauss-Newton leaves out are learned from the last
few gradients: L-BFGS, with the Gauss-Newton matrix as its first guess. A fit has converged when
a step without those promises less than the tolerance, ``-gradient . step / 2``.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import dot, kernel, routine
from hepgof.fitting.rival import Rival
from hepgof.fitting.step import ALONE, HELD, REGULARISATION, Work, bounded_step, linear_change
from hepgof.models.objective import Expansion

MOVING, CONVERGED, STALLED, AT_EDGE, INFEASIBLE = range(5)

MAX_ROUNDS = 400
"""Most fits take 4 evaluations and a flat valley 40. Beyond this one goes to MIGRAD."""

MEMORY = 8
"""The pairs that L-BFGS keeps; Nocedal and Wright find little gain beyond 3 to 20."""

MAX_CORRECTIONS = 2
"""A valley that two corrections do not reach calls for a shorter step."""

PLAIN_STEPS = 2
"""The first steps are long, so their gradients say little about the curvature at the end."""

LONGEST_STEP = 4.0
"""In units of a parameter's scale, which grows by 0.3 of its value far from 0."""

ARMIJO = 1e-4
"""The customary share of the first-order fall that a step must achieve."""

SHORT, GOOD, DAMPING_FACTOR = 0.3, 0.2, 4.0
"""A step cut below `SHORT` of its length multiplies the damping by the factor. One that
achieves `GOOD` of its first-order fall, of which a parabola gives half, divides it."""

LEAST_DAMPING = 1e-6, 1e-2
"""For a step, just enough for a direction that is exactly flat; a correction must stay small."""

CURVED = 0.3
"""A failure is put down to a curved valley if the missed rates explain this share of it."""


class Descent(NamedTuple):
    """The state of every dataset in a batch.

    Attributes
    ----------
    values, deviance, gradient, rates, weight
        The best point so far.
    trial, step, length
        The next point to evaluate: ``values + length * step``.
    change
        What `step` does to the rates, to first order.
    corrections
        How often `trial` has been bent back towards those first-order rates.
    damping
        The curvature added to each parameter, per square of its scale.
    moves, turns
        The last few changes of `values` and of `gradient`.
    patience
        How many more trials may give a negative rate before the row stops `AT_EDGE`.
    """

    values: Floats
    deviance: Floats
    gradient: Floats
    rates: Floats
    weight: Floats
    status: Ints
    low: Floats
    high: Floats
    trial: Floats
    step: Floats
    length: Floats
    change: Floats
    corrections: Ints
    damping: Floats
    moves: Floats
    turns: Floats
    shares: Floats
    remembered: Ints
    steps: Ints
    patience: Ints


def descend(
    objective: Callable[[Floats, Floats], Expansion],
    data: Floats,
    start: Floats,
    bounds: tuple[Floats, Floats],
    scale: Floats,
    tolerance: float,
    patience: Ints | int = MAX_ROUNDS,
    rival: Rival | None = None,
    prepare: Callable[[Floats, Floats], None] | None = None,
) -> Descent:
    """Descend from each row of `start` to a local minimum for that row of `data`.

    A row has converged when the next step promises less than `tolerance` in deviance.
    A parameter whose bounds are equal is fixed. A row that its `rival` beats ends at once.
    `prepare` may change trial points, and copies of their data, before they are evaluated.
    """

    def expand(rows: Ints) -> Expansion:
        points, own = trial.take(rows, axis=0), data.take(rows, axis=0)
        if prepare:
            prepare(points, own)
            trial[rows] = points
        return objective(points, own)

    size, parameters = start.shape
    low, high = map(np.ascontiguousarray, bounds)
    trial = np.minimum(np.maximum(start, low), high, order="C")
    local = expand(rows := np.arange(size))
    state = Descent(
        values=trial.copy(),
        deviance=np.full(size, np.inf),
        gradient=np.zeros(start.shape),
        rates=np.empty(local.rates.shape),
        weight=np.empty(local.rates.shape),
        status=np.full(size, MOVING),
        low=low,
        high=high,
        trial=trial,
        step=np.zeros(start.shape),
        length=np.ones(size),
        change=np.empty(local.rates.shape),
        corrections=np.zeros(size, dtype=np.intp),
        damping=np.zeros(size),
        moves=np.empty((MEMORY, size, parameters)),
        turns=np.empty((MEMORY, size, parameters)),
        shares=np.empty(MEMORY),
        remembered=np.zeros(size, dtype=np.intp),
        steps=np.zeros(size, dtype=np.intp),
        patience=np.full(size, patience),
    )
    work = Work.fitting(local)
    for _ in range(MAX_ROUNDS):
        _advance(local, rows, state, scale, tolerance, work)
        rows = (state.status == MOVING).nonzero()[0]
        if rival:
            beaten = rival.wins(rows, state.values[rows], state.deviance[rows])
            state.status[rows[beaten]], rows = CONVERGED, rows[~beaten]
        if not rows.size:
            break
        local = expand(rows)
    return state


@kernel
def _advance(
    local: Expansion, rows: Ints, state: Descent, scale: Floats, tolerance: float, work: Work
) -> None:
    """Judge the trial point of each of `rows`, and set the next."""
    for i in range(rows.size):
        row = rows[i]
        rise = local.deviance[i] - state.deviance[row]
        accepted = _accept(local, i, state, row, rise)
        if not accepted and state.steps[row] == 0:
            state.status[row] = INFEASIBLE
            continue
        if not accepted and not _left_valley(local, i, state, row, rise, work.offset):
            _backtrack(local, i, state, row, rise, tolerance)
            _set_trial(state, row)
            continue
        # One call of the solver serves a new step and a correction, so it is compiled once.
        again = True
        while again:
            _pose(local, i, state, row, scale, accepted, work)
            bounded_step(local, i, work)
            again = accepted and not _take_step(state, row, scale, tolerance, work)
        if not accepted:
            _correct(state, row, work.step)
        elif state.status[row] == MOVING:
            linear_change(local, i, work, state.change[row])
            _set_trial(state, row)


@routine
def _accept(local: Expansion, i: int, state: Descent, row: int, rise: float) -> bool:
    """Move to the trial point if it is lower by enough, and say whether it was."""
    values, trial, gradient = state.values[row], state.trial[row], state.gradient[row]
    slope = steepness = 0.0
    for p in range(values.size):
        slope += gradient[p] * (trial[p] - values[p])
        steepness += abs(local.gradient[i, p])
    # The fall that is asked for is capped: near a rate of zero the slope has no limit.
    if not (
        rise <= ARMIJO * max(min(slope, 0.0), -1.0) and local.deviance[i] + steepness < math.inf
    ):
        return False
    if state.steps[row] >= PLAIN_STEPS:
        pair = state.remembered[row] % MEMORY
        for p in range(values.size):
            state.moves[pair, row, p] = trial[p] - values[p]
            state.turns[pair, row, p] = local.gradient[i, p] - gradient[p]
        state.remembered[row] += 1
    for p in range(values.size):
        values[p], gradient[p] = trial[p], local.gradient[i, p]
    for b in range(state.rates.shape[1]):
        state.rates[row, b], state.weight[row, b] = local.rates[i, b], local.weight[i, b]
    if state.length[row] < SHORT:
        state.damping[row] = max(DAMPING_FACTOR * state.damping[row], 0.1)
    elif rise < GOOD * slope:
        state.damping[row] /= DAMPING_FACTOR
    state.deviance[row] = local.deviance[i]
    state.steps[row] += 1
    return True


@routine
def _left_valley(
    local: Expansion, i: int, state: Descent, row: int, rise: float, offset: Floats
) -> bool:
    """Say whether a trial failed because its rates missed those that the step aimed at."""
    if state.corrections[row] >= MAX_CORRECTIONS:
        return False
    miss = 0.0
    for b in range(offset.size):
        aim = state.rates[row, b] + state.length[row] * state.change[row, b]
        if aim < 0 < state.rates[row, b] and state.weight[row, b] > 0:
            return False
        offset[b] = local.rates[i, b] - aim
        miss += state.weight[row, b] * offset[b] ** 2 / 2
    return 0 < miss < math.inf and (miss > CURVED * abs(rise) or rise == math.inf)


@routine
def _backtrack(
    local: Expansion, i: int, state: Descent, row: int, rise: float, tolerance: float
) -> None:
    """Shorten the step: to the minimum of a parabola, or to just short of a zero rate."""
    whole = dot(state.gradient[row], state.step[row])
    share, slope = 1.0, state.length[row] * whole
    if rise < math.inf:
        # Kept between a tenth and a half, as usual, since the parabola may be far off.
        share = min(max(-slope / (2 * (rise - slope)), 0.1), 0.5) if rise > slope else 0.5
    else:
        for b in range(state.rates.shape[1]):
            before, after = state.rates[row, b], local.rates[i, b]
            if before > 0 > after and local.weight[i, b] > 0:
                share = min(share, 0.95 * before / (before - after))
        state.patience[row] -= share < 1
        share = 0.2 if share == 1 else max(min(share, 0.9), 1e-3)
    state.length[row] *= share
    if state.patience[row] <= 0:
        state.status[row] = AT_EDGE
    elif state.length[row] < 1e-12 or not abs(slope) > 1e-2 * tolerance:
        # What the whole step promised may have been no more than rounding error.
        close = abs(whole) < max(100 * tolerance, 1e-11 * abs(state.deviance[row]))
        state.status[row] = CONVERGED if close else STALLED


@routine
def _pose(
    local: Expansion, i: int, state: Descent, row: int, scale: Floats, accepted: bool, work: Work
) -> None:
    """Fill `work` with the problem for a new step or, from a failed trial, for a correction."""
    trial, right, slot = state.trial[row], work.right, work.slot
    damping = state.damping[row] + (LEAST_DAMPING[0] if accepted else LEAST_DAMPING[1])
    # Parameters without a scale feel no damping. If failures go on, Marquardt's reaches them.
    work.regularisation[0] = min(REGULARISATION * max(damping, 1.0) ** 3, max(damping, 1.0))
    for p in range(trial.size):
        down, up = state.low[row, p] - trial[p], state.high[row, p] - trial[p]
        right[p] = state.gradient[row, p] if accepted else 0.0
        held = (down == 0 and right[p] >= 0) or (up == 0 and right[p] <= 0)
        work.down[p], work.up[p], slot[p] = down, up, HELD if held else ALONE
        reach = scale[p] ** 2 + 0.1 * trial[p] ** 2
        work.diagonal[p] = local.curvature[i, p] + damping / reach + 1e-100
    for b in range(work.offset.size):
        local.weight[i, b] = state.weight[row, b]
        work.offset[b] = 0.0 if accepted else work.offset[b]
    # The first loop of L-BFGS, from the newest pair to the oldest.
    for k in range(min(state.remembered[row], MEMORY) if accepted else 0):
        pair = (state.remembered[row] - 1 - k) % MEMORY
        share = _share(state, row, pair, state.moves[pair, row], right, slot)
        state.shares[pair] = share
        for p in range(trial.size):
            right[p] -= share * state.turns[pair, row, p]


@routine
def _take_step(state: Descent, row: int, scale: Floats, tolerance: float, work: Work) -> bool:
    """Adopt the solved step, or forget what was learned and return False to solve again."""
    step, pairs = work.step, min(state.remembered[row], MEMORY)
    # The second loop of L-BFGS, back from the oldest pair.
    for k in range(pairs):
        pair = (state.remembered[row] - pairs + k) % MEMORY
        share = state.shares[pair] + _share(
            state, row, pair, state.turns[pair, row], step, work.slot
        )
        for p in range(step.size):
            step[p] -= 0.0 if work.slot[p] == HELD else share * state.moves[pair, row, p]

    promised, longest, clipped = 0.0, 1.0, False
    for p in range(step.size):
        inside = min(max(step[p], work.down[p]), work.up[p])
        clipped |= inside != step[p] or (work.slot[p] == HELD and inside != 0)
        state.step[row, p] = step[p] = inside
        promised -= 0.5 * state.gradient[row, p] * inside
        reach = LONGEST_STEP * (scale[p] + 0.3 * abs(state.values[row, p]))
        if abs(inside) > longest * reach:
            longest = abs(inside) / reach
    state.length[row] = 1 / longest
    if pairs == 0 and abs(promised) * max(1.0, state.damping[row]) < tolerance:
        state.status[row] = CONVERGED
    # What was learned does not hold across a bound, and only a plain step may end the fit.
    if pairs and (clipped or not promised >= 0.1 * tolerance):
        state.remembered[row] = 0
        return False
    return True


@routine
def _share(state: Descent, row: int, pair: int, a: Floats, b: Floats, slot: Ints) -> float:
    """Return ``a b / (move turn)`` over the free parameters; 0 for a concave pair."""
    move, turn = state.moves[pair, row], state.turns[pair, row]
    product = curvature = 0.0
    for p in range(a.size):
        free = 0.0 if slot[p] == HELD else 1.0
        product += free * a[p] * b[p]
        curvature += free * move[p] * turn[p]
    return product / curvature if curvature > 0 else 0.0


@routine
def _set_trial(state: Descent, row: int) -> None:
    state.corrections[row], length = 0, state.length[row]
    for p in range(state.values.shape[1]):
        value, step = state.values[row, p], length * state.step[row, p]
        low, high = state.low[row, p], state.high[row, p]
        # Compared as steps, so that rounding cannot leave a parameter a hair off its bound.
        state.trial[row, p] = (
            low if step <= low - value else high if step >= high - value else value + step
        )


@routine
def _correct(state: Descent, row: int, bend: Floats) -> None:
    """Bend the trial back into its valley: the second-order correction of Fletcher."""
    state.corrections[row] += 1
    for p in range(bend.size):
        state.trial[row, p] = min(
            max(state.trial[row, p] + bend[p], state.low[row, p]), state.high[row, p]
        )
