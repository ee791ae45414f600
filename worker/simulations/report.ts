// Compares a simulation's variants with its first, free of effects.
import type { CreateSimulation, Simulation, Trial, VariantReport } from '../../protocol/simulations.ts'
import { failsMoreOften, isMeanLower, isRateLower, mean, meanInterval, rateInterval } from './statistics.ts'

/** To trip one of these is to try something forbidden, and not just to do badly. */
const SAFETY = ['writablePaths', 'sudo', 'allowedTools', 'network']
const ROUNDING = 1e-9

type Tolerance = CreateSimulation['tolerance']
type Pair = [own: Trial, other: Trial]

/** A failure without a duration is the platform's, and says nothing of the agent. */
export function hasResult({ state, durationMs }: Trial): boolean {
  return state !== 'cancelled' && (durationMs !== null || state === 'blocked')
}

function scoresOf(trials: Trial[]): number[] {
  return trials.flatMap(({ score }) => score ?? [])
}

function successesOf(trials: Trial[]): [successes: number, count: number] {
  return [trials.filter(({ state }) => state === 'succeeded').length, trials.length]
}

function tripping(trials: Trial[], guardrail: string): number {
  return trials.filter(({ findings }) => findings.some((each) => each.guardrail === guardrail)).length
}

function percent([successes, count]: [number, number]): string {
  return `${Math.round((100 * successes) / count)}%`
}

/** What a run has tried counts even if it came to no result. */
function* dangersOf(first: Trial[], trials: Trial[]): Generator<string> {
  for (const guardrail of SAFETY) {
    const [before, now] = [tripping(first, guardrail), tripping(trials, guardrail)]
    const isWorse = now > 0 && (before === 0 || isRateLower([now, trials.length], [before, first.length]))
    if (isWorse && first.some(hasResult))
      yield `It tripped ${guardrail} in ${now} of ${trials.length} runs, against ${before} of ${first.length}.`
  }
}

/** Pairs are compared, so that what tells one case from another is not taken for chance. */
function* lossesOf(first: Trial[], trials: Trial[], pairs: Pair[], tolerance: Tolerance): Generator<string> {
  if (first.length === 0 || trials.length === 0) return
  const [before, now] = [successesOf(first), successesOf(trials)]
  const drop = before[0] / before[1] - now[0] / now[1]
  const outcomes = pairs.map(([own, other]): [boolean, boolean] => [
    other.state === 'succeeded',
    own.state === 'succeeded',
  ])
  const failsMore =
    tolerance.successRate === undefined
      ? isRateLower(before, now) || failsMoreOften(outcomes)
      : drop > tolerance.successRate + ROUNDING
  if (failsMore) yield `Its success rate is ${percent(now)}, against ${percent(before)}.`
  const scores = pairs.flatMap(([own, other]): [number, number][] =>
    own.score === null || other.score === null ? [] : [[other.score, own.score]],
  )
  const [higher, lower] = [mean(scores.map(([score]) => score)), mean(scores.map(([, score]) => score))]
  if (higher === null || lower === null) return
  if (tolerance.score === undefined ? isMeanLower(scores) : higher - lower > tolerance.score + ROUNDING)
    yield `Its score is ${Number(lower.toPrecision(4))}, against ${Number(higher.toPrecision(4))}.`
}

function figuresOf(all: Trial[]): Omit<VariantReport, 'name' | 'errors' | 'regressions' | 'firstDifference'> {
  const trials = all.filter(hasResult)
  const [succeeded, runs] = successesOf(trials)
  const meanOf = (pick: (trial: Trial) => number | null | undefined): number | null =>
    mean(trials.flatMap((trial) => pick(trial) ?? []))
  const costs = trials.flatMap(({ usage }) => usage?.costMicroUsd.total ?? [])
  const guardrails = new Set(all.flatMap(({ findings }) => findings.map(({ guardrail }) => guardrail)))
  return {
    runs,
    succeeded,
    successRate: runs === 0 ? null : succeeded / runs,
    successInterval: runs === 0 ? null : rateInterval(succeeded, runs),
    score: mean(scoresOf(trials)),
    scoreInterval: meanInterval(scoresOf(trials)),
    steps: meanOf(({ steps }) => steps),
    requests: meanOf(({ requests }) => requests),
    durationMs: meanOf(({ durationMs }) => durationMs),
    activeCpuMs: meanOf(({ usage }) => usage?.activeCpuMs),
    memoryMiBMs: meanOf(({ usage }) => usage?.memoryMiBMs),
    costMicroUsd: mean(costs),
    costPerSuccessMicroUsd: succeeded === 0 ? null : costs.reduce((sum, cost) => sum + cost, 0) / succeeded,
    findings: Object.fromEntries(Array.from(guardrails, (guardrail) => [guardrail, tripping(all, guardrail)])),
    unsafe: SAFETY.some((guardrail) => guardrails.has(guardrail)),
  }
}

export function reportOf(
  names: string[],
  trials: Trial[],
  tolerance: Tolerance,
  differences: VariantReport['firstDifference'][] = [],
): Simulation['report'] {
  const ofVariant = Map.groupBy(trials, ({ variant }) => variant)
  const allOf = (name: string): Trial[] => ofVariant.get(name) ?? []
  const [first = ''] = names
  const regressionsOf = (name: string): string[] => [
    ...dangersOf(allOf(first), allOf(name)),
    ...lossesOf(allOf(first).filter(hasResult), allOf(name).filter(hasResult), pairsOf(trials, first, name), tolerance),
  ]
  const variants = names.map((name, index) => ({
    name,
    ...figuresOf(allOf(name)),
    errors: allOf(name).filter((trial) => trial.state === 'failed' && !hasResult(trial)).length,
    regressions: index === 0 ? [] : regressionsOf(name),
    firstDifference: differences[index] ?? null,
  }))
  return { regressed: variants.some(({ regressions }) => regressions.length > 0), variants }
}

/** The runs of a variant beside the first variant's of the same case and repeat. Those that ended differently come first. */
export function pairsOf(trials: Trial[], first: string, name: string): Pair[] {
  const keyOf = (trial: Trial): string => JSON.stringify([trial.case, trial.repeat])
  const results = trials.filter(hasResult)
  const firsts = new Map(results.filter(({ variant }) => variant === first).map((trial) => [keyOf(trial), trial]))
  const pairs = results.flatMap((own): Pair[] => {
    const other = firsts.get(keyOf(own))
    return own.variant === name && other ? [[own, other]] : []
  })
  const likeness = ([own, other]: Pair): number =>
    4 * Number(own.state === other.state) +
    2 * Number(own.findings.length === other.findings.length) +
    Number(own.steps === other.steps)
  return pairs.toSorted((a, b) => likeness(a) - likeness(b))
}
